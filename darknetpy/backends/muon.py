"""Muon (Jordan et al. 2024), which makes a layer's step about equally large in all directions.

A block of filters is a matrix U, with a column for each filter. With m = mu m + g and U = mu m + g, its step is U with
its singular values moved toward 1. Newton-Schulz iterations do that on the small matrix G = U^T U, and give a matrix Q
for which the step is U Q. A fourth iteration learned no faster.
"""

from collections.abc import Iterable
from typing import NamedTuple

from darknetpy.graph.graph import Param

BLOCK = 64  # filters
ITERATIONS = 3
A, B, C = 3.4445, -4.7750, 2.0315  # An iteration turns a singular value s into A s + B s^3 + C s^5.
MIN_NORM = 1e-12  # added to G's, which is 0 for filters that have had no gradient


class Block(NamedTuple):
    param: Param
    first: int
    filters: int

    @property
    def depth(self) -> int:
        """The number of weights in a filter."""
        return self.param.size // self.param.shape[0]

    @property
    def lr_mult(self) -> float:
        """With this factor, the root mean square of a step is at most about the learning rate, as in Adam."""
        return self.param.lr_mult * max(self.depth, self.filters) ** 0.5


def blocks_of(params: Iterable[Param], frozen_layers: int) -> list[Block]:
    trained = (param for param in params if param.uses_muon and param.trainable and param.layer >= frozen_layers)
    return [
        Block(param, first, min(BLOCK, param.shape[0] - first))
        for param in trained
        for first in range(0, param.shape[0], BLOCK)
    ]
