"""Plain NumPy arithmetic for every operation: the judge of the other back ends. Importing it fills RULES."""

# ruff: noqa: F401
from darknetpy.backends.reference import (
    activations,
    arithmetic,
    caffe,
    conv,
    heads,
    movement,
    normalization,
    pooling,
    random_ops,
)
