"""Rules for the operations that only heads use."""

import numpy as np

from darknetpy.backends.reference.activations import sigmoid
from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.errors import DarknetError
from darknetpy.graph.ops import HeadActivation, Softmax, Unavailable


@rule(Softmax)
def softmax(op: Softmax, call: Call) -> Result:
    (x,) = call.inputs
    y = x.copy(order="C").reshape(len(x), op.blocks, -1, op.positions)
    groups = y[:, :, op.start : op.start + sum(op.sizes)]

    def per_group(combine: np.ufunc) -> np.ndarray:
        if len(op.sizes) == 1:
            return combine.reduce(groups, axis=2, keepdims=True)
        return combine.reduceat(groups, np.cumsum((0, *op.sizes[:-1])), axis=2).repeat(op.sizes, axis=2)

    with np.errstate(invalid="ignore", over="ignore"):
        np.exp((groups - per_group(np.maximum)) / op.temperature, out=groups)
        groups /= per_group(np.add)
    return y.reshape(len(x), *op.shape), lambda dy: [dy.reshape(x.shape)]


@rule(Unavailable)
def unavailable(op: Unavailable, call: Call) -> Result:
    raise DarknetError(op.message, op.where)


@rule(HeadActivation)
def head_activation(op: HeadActivation, call: Call) -> Result:
    x = call.inputs[0]
    logistic, scale, shift = (np.array(row, x.dtype)[:, None, None] for row in (op.logistic, op.scale, op.shift))
    return scale * np.where(logistic, sigmoid(x), x) + shift, lambda dy: [dy]
