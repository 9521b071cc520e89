"""Datasets, images, augmentation and loading."""
