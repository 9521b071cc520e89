"""The solver, its schedule, the training loop and the run folder."""
