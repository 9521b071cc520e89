"""Attention between the pixels of a feature map."""

from dataclasses import dataclass

from darknetpy.graph.graph import Op, Shape


@dataclass(frozen=True)
class Attention(Op):
    """Compute softmax(Q K' / sqrt(key_size)) V for each head, within each of `areas` equal runs of pixels.

    The input's channels are all heads' queries, then their keys, and then their values.
    """

    heads: int
    key_size: int
    areas: int = 1

    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c - 2 * self.heads * self.key_size, x.h, x.w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * (x.h * x.w) ** 2 // self.areas * (self.heads * self.key_size + y.c)
