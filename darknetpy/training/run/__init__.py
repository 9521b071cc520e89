"""The run folder: its lock, checkpoints, metrics and chart."""
