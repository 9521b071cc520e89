"""Plain NumPy arithmetic for every operation: the judge of the other back ends. Importing it fills RULES."""

from darknetpy.backends.reference import (  # noqa: F401
    activations,
    arithmetic,
    caffe,
    chance,
    heads,
    movement,
    normalization,
    products,
    sampling,
)
