"""Data sets, images, augmentation and loading."""
