"""The operations that only the layers from Caffe need. Pairs are (y, x)."""

from dataclasses import dataclass

from darknetpy.backends.graph import Op, Shape
from darknetpy.backends.ops import Pair


@dataclass(frozen=True)
class Rectify(Op):
    """x where it is positive, and slope * x elsewhere."""

    slope: float


@dataclass(frozen=True)
class ParametricRectify(Op):
    """Rectify with learned slopes. Parameter: slopes (channels,), or (1,) for all."""


@dataclass(frozen=True)
class PaddedPool(Op):
    """Window i starts at i * stride - padding, and must hold a cell of the image.

    A maximum skips the padding, and ties go to the first cell. An average counts the padding as zeros, but not what
    hangs over beyond it.
    """

    average: bool
    size: Pair
    stride: Pair
    padding: Pair  # on each side
    windows: Pair

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, *self.windows)


@dataclass(frozen=True)
class LocalResponse(Op):
    """x * (k + alpha * m) ** -beta, where m is the mean square in a centred, zero-padded window of odd size.

    The window runs across the channels, or is a square `within` one.
    """

    size: int
    alpha: float
    beta: float
    k: float
    within: bool


@dataclass(frozen=True)
class Maximum(Op):
    """The greater of two tensors of one shape. Ties go to the first."""


@dataclass(frozen=True)
class AxisConcat(Op):
    """Joins maps along axis 2 or 3 of NCHW."""

    axis: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        sides = list(x)
        sides[self.axis - 1] += sum(other[self.axis - 1] for other in others)
        return Shape(*sides)
