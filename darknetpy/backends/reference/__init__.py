"""The NumPy rule of every operation, which the other back ends are tested against. Importing this fills RULES."""

# ruff: noqa: F401
from darknetpy.backends.reference import (
    activations,
    arithmetic,
    attention,
    conv,
    heads,
    movement,
    norm,
    pooling,
    random_ops,
)
