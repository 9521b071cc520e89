"""The run folder: its checkpoints, metrics and charts."""
