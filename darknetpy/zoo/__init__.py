"""Pretrained weights: which ones there are, downloading them, and fitting them to a cfg."""
