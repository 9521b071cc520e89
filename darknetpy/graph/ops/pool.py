"""Pooling and upsampling. Pairs are (y, x)."""

from dataclasses import dataclass

import numpy as np

from darknetpy.graph.graph import Op, Shape
from darknetpy.graph.ops.conv import Pair


@dataclass(frozen=True)
class Pool(Op):
    """Max or average pooling. Window i starts at i * stride - before, and must contain a pixel of the input.

    Max pooling ignores the padding, and ties go to the first pixel in row-major order. An average divides by the
    number of input pixels in the window. With `counts_padding`, it also counts up to `before` zeros on each side.
    """

    average: bool
    size: Pair
    stride: Pair
    before: Pair  # padding above and to the left
    after: Pair  # padding below and to the right
    counts_padding: bool = False

    @classmethod
    def darknet(cls, size: int, stride: Pair, padding: int, average: bool = False) -> "Pool":
        """Return Darknet's pooling, whose windows are square and whose `padding` is the total of both sides."""
        return cls(average, (size, size), stride, (padding // 2,) * 2, (padding - padding // 2,) * 2)

    @classmethod
    def caffe(cls, average: bool, sides: Pair, size: Pair, stride: Pair, padding: Pair, windows: Pair) -> "Pool":
        """Return Caffe's pooling, with enough padding at the end to fit `windows` on an input of size `sides`."""
        below, right = (max((windows[i] - 1) * stride[i] + size[i] - padding[i] - sides[i], 0) for i in (0, 1))
        return cls(average, size, stride, padding, (below, right), counts_padding=True)

    def output_shape(self, x: Shape) -> Shape:
        h, w = ((x[i + 1] + self.before[i] + self.after[i] - self.size[i]) // self.stride[i] + 1 for i in (0, 1))
        return Shape(x.c, h, w)

    def divisors(self, x: Shape) -> list[np.ndarray]:
        """Return how many rows each output row averages over, and how many columns each output column does."""
        counts = []
        axes = zip(x[1:], self.output_shape(x)[1:], self.size, self.stride, self.before, strict=True)
        for side, windows, size, stride, before in axes:
            starts, margin = np.arange(windows) * stride - before, before if self.counts_padding else 0
            counts.append(np.minimum(starts + size, side + margin) - np.maximum(starts, -margin))
        return counts


@dataclass(frozen=True)
class GlobalAverage(Op):
    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c, 1, 1)


@dataclass(frozen=True)
class Upsample(Op):
    """Upsample by nearest neighbour, and multiply by `scale`."""

    stride: int
    scale: float = 1.0

    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c, x.h * self.stride, x.w * self.stride)


@dataclass(frozen=True)
class DepthMax(Op):
    """Max-pool across channels: output channel g is the maximum over the channels c with c % maps == g."""

    maps: int

    def output_shape(self, x: Shape) -> Shape:
        return Shape(self.maps, x.h, x.w)


@dataclass(frozen=True)
class BlockSum(Op):
    """Sum each complete stride x stride block, and multiply by `scale`. This is the transpose of Upsample."""

    stride: int
    scale: float

    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c, x.h // self.stride, x.w // self.stride)
