"""Train and run Darknet models."""
