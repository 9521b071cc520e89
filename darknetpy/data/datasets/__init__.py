"""Finding a dataset's files, reading its labels, and splitting it."""
