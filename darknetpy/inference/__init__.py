"""Loading a model, and running it on images and video."""
