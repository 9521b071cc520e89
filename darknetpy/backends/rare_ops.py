"""Operations that few nets spend time in. Every back end runs them through their reference rules."""

from dataclasses import dataclass
from typing import Literal

from darknetpy.backends.graph import Op, Shape
from darknetpy.backends.ops import Convolution, Pool


@dataclass(frozen=True)
class Reshape(Op):
    """The same values in CHW order."""

    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Permute(Op):
    """View each image as `view`, transpose it to `axes`, and view the result as `shape`."""

    view: tuple[int, ...]
    axes: tuple[int, ...]
    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Constant(Op):
    """The parameter for each image, or zeros without one. The input gives only the batch."""

    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Crop(Op):
    """The centre; in training each image's own random window, half of them mirrored if `flip`. No gradient."""

    is_random = True

    height: int
    width: int
    flip: bool
    salt: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, self.height, self.width)


@dataclass(frozen=True)
class Deconvolution(Op):
    """The transpose of a convolution. Parameter: weights (channels, filters, size, size)."""

    filters: int
    size: int
    stride: int
    padding: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        h, w = ((side - 1) * self.stride + self.size - 2 * self.padding for side in (x.h, x.w))
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * x.size * self.size**2 * self.filters


@dataclass(frozen=True)
class BinaryConvolution(Op):
    """Convolves the input's signs with each filter's signs times its mean magnitude.

    The gradient passes straight through the signs, except to inputs outside (-1, 1).
    """

    plain: Convolution

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.plain.output_shape(x)

    def flops(self, x: Shape, y: Shape) -> int:
        return self.plain.flops(x, y)


@dataclass(frozen=True)
class AveragePool(Pool):
    """The mean of the window's cells that lie in the image."""


@dataclass(frozen=True)
class DepthMax(Op):
    """Map g is the maximum over the channels c with c % maps == g."""

    maps: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(self.maps, x.h, x.w)


@dataclass(frozen=True)
class BlockSum(Op):
    """The transpose of Upsample: `scale` times the sum of each whole block."""

    stride: int
    scale: float

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, x.h // self.stride, x.w // self.stride)


@dataclass(frozen=True)
class Overlay(Op):
    """alpha * x + beta * source where the two meet, and x elsewhere. The larger map is stepped through."""

    alpha: float
    beta: float


@dataclass(frozen=True)
class WeightedSum(Op):
    """Adds maps of one height and width on the first's channels. Parameter: weights (inputs, 1 or channels)."""

    normalization: Literal["none", "relu", "softmax"]


@dataclass(frozen=True)
class ResponseNorm(Op):
    """x * (kappa + alpha * s) ** -beta, where s sums the squares of nearby channels less that of channel size // 2."""

    size: int
    alpha: float
    beta: float
    kappa: float


@dataclass(frozen=True)
class L2Norm(Op):
    """Divides by the length across the channels."""


@dataclass(frozen=True)
class NormalizeChannels(Op):
    """f(x) / (1e-4 + the sum of f(x) across the channels)."""

    function: Literal["relu", "exp", "exp_less_max"]


@dataclass(frozen=True)
class AxisSoftmax(Op):
    """Softmax along one axis of NCHW, with its exact gradient."""

    axis: int
