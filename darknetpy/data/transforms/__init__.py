"""Resizing and augmenting images."""
