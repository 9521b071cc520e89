"""Heads: the layers that end a network with a loss. Importing this package registers them all."""

# ruff: noqa: F401
from darknetpy.layers.heads import cost, gaussian_yolo, logistic, region, softmax, softmax_loss, yolo, yolo_v1
