"""Export to ONNX. Each operation and each detector head has a rule, so layers need none of their own."""

# ruff: noqa: F401
from darknetpy.convert.onnx import activations, arithmetic, conv, movement, normalization, pooling
from darknetpy.convert.onnx.exporting import export

__all__ = ["export"]
