"""Operations that only heads use, with their NumPy rules."""

from dataclasses import dataclass

import numpy as np

from darknetpy.backends.graph import Op, Shape
from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.errors import DarknetError


@dataclass(frozen=True)
class Softmax(Op):
    """Views an image's CHW values as (blocks, entries, positions), and applies softmax(x / temperature) to
    consecutive runs of entries, of the given sizes, from `start` on. Other entries are copied.

    The gradient passes back unchanged, as for Squash.
    """

    shape: Shape  # of the output
    sizes: tuple[int, ...]
    start: int = 0
    blocks: int = 1
    positions: int = 1
    temperature: float = 1.0

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Unavailable(Op):
    """Stands for an operation that needs a missing file: the net can be described, but not run."""

    shape: Shape
    message: str

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@rule(Softmax)
def _softmax(op: Softmax, call: Call) -> tuple[np.ndarray, Backward]:
    (x,) = call.inputs
    y = x.copy(order="C").reshape(len(x), op.blocks, -1, op.positions)
    runs = y[:, :, op.start : op.start + sum(op.sizes)]

    def over_each_run(combine: np.ufunc) -> np.ndarray:
        if len(op.sizes) == 1:
            return combine.reduce(runs, axis=2, keepdims=True)
        return combine.reduceat(runs, np.cumsum((0, *op.sizes[:-1])), axis=2).repeat(op.sizes, axis=2)

    with np.errstate(invalid="ignore", over="ignore"):
        np.exp((runs - over_each_run(np.maximum)) / op.temperature, out=runs)
        runs /= over_each_run(np.add)
    return y.reshape(len(x), *op.shape), lambda dy: [dy.reshape(x.shape)]


@rule(Unavailable)
def _unavailable(op: Unavailable, call: Call) -> tuple[np.ndarray, Backward]:
    raise DarknetError(op.message)
