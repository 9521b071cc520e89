"""Convolutions and other matrix multiplications. Pairs are (y, x). Parameters are listed in `Node.params` order."""

from dataclasses import dataclass

from darknetpy.graph.graph import Op, Shape

Pair = tuple[int, int]


@dataclass(frozen=True)
class Convolution(Op):
    """Zero-padded cross-correlation. Parameter: weights (filters, channels / groups, *size)."""

    filters: int
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # pixels on each side
    dilation: int = 1
    groups: int = 1
    links: tuple[tuple[bool, ...], ...] = ()  # connection table [filter][channel in group]; False zeroes a kernel

    def output_shape(self, x: Shape) -> Shape:
        h, w = (
            (side + 2 * padding - self.dilation * (size - 1) - 1) // stride + 1
            for side, size, stride, padding in zip((x.h, x.w), self.size, self.stride, self.padding, strict=True)
        )
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * y.size * self.size[0] * self.size[1] * x.c // self.groups


@dataclass(frozen=True)
class Dense(Op):
    """A fully connected layer on the input flattened in CHW order. Parameter: weights (outputs, inputs)."""

    outputs: int

    def output_shape(self, x: Shape) -> Shape:
        return Shape(self.outputs, 1, 1)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * x.size * y.size


@dataclass(frozen=True)
class Local(Op):
    """A convolution with its own filters at each output position.

    Parameters: weights (positions, filters, channels, size, size), biases (filters, positions).
    """

    filters: int
    size: int
    stride: int = 1
    padding: int = 0

    def output_shape(self, x: Shape) -> Shape:
        h, w = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in (x.h, x.w))
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * y.size * self.size**2 * x.c


@dataclass(frozen=True)
class Deconvolution(Op):
    """A transposed convolution. Parameter: weights (channels, filters, size, size)."""

    filters: int
    size: int
    stride: int
    padding: int

    def output_shape(self, x: Shape) -> Shape:
        h, w = ((side - 1) * self.stride + self.size - 2 * self.padding for side in (x.h, x.w))
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * x.size * self.size**2 * self.filters


@dataclass(frozen=True)
class BinaryConvolution(Op):
    """An XNOR-Net convolution of the input's signs with each filter's signs times its mean magnitude.

    The gradient uses the straight-through estimator, and is zero for inputs outside (-1, 1).
    """

    plain: Convolution

    def output_shape(self, x: Shape) -> Shape:
        return self.plain.output_shape(x)

    def flops(self, x: Shape, y: Shape) -> int:
        return self.plain.flops(x, y)
