"""Layer types. Importing this package registers them all."""
