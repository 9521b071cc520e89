"""Pooling and upsampling. Pairs are (y, x)."""

from dataclasses import dataclass

from darknetpy.graph.graph import Op, Shape
from darknetpy.graph.ops.conv import Pair


@dataclass(frozen=True)
class Pool(Op):
    """Window i starts at i * stride - padding // 2. Cells outside the image take no part."""

    size: int
    stride: Pair
    padding: int  # the total of both sides

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        h, w = ((side + self.padding - self.size) // s + 1 for side, s in zip((x.h, x.w), self.stride, strict=True))
        return Shape(x.c, h, w)


@dataclass(frozen=True)
class MaxPool(Pool):
    """Ties go to the first cell in row-major order. Every window must hold a cell of the image."""


@dataclass(frozen=True)
class GlobalAverage(Op):
    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, 1, 1)


@dataclass(frozen=True)
class Upsample(Op):
    """Nearest neighbour, times `scale`."""

    stride: int
    scale: float = 1.0

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, x.h * self.stride, x.w * self.stride)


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
