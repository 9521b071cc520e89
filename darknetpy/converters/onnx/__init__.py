"""Export to ONNX. Each operation and each detector head has a rule, so layers need none of their own."""

from darknetpy.converters.onnx import activations, arithmetic, attention, conv, movement, normalization, pooling  # noqa: F401
