"""The rules of the operations that only heads use."""

import numpy as np

from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.errors import DarknetError
from darknetpy.graph.ops import Softmax, Unavailable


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
