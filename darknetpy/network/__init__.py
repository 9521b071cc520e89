"""Building, running, loading and saving nets."""
