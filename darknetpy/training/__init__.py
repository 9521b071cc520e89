"""Training: the trainer, the loop around it, and what a run needs before it starts and leaves on disk."""
