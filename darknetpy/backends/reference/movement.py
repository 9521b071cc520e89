"""Rules for the operations that only move values."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.graph import Detach
from darknetpy.graph.ops import Concat, Constant, Permute, Reshape, Slice


@rule(Detach)
def detach(op: Detach, call: Call) -> Result:
    return call.inputs[0], lambda dy: [None]


@rule(Concat)
def concat(op: Concat, call: Call) -> Result:
    ends = np.cumsum([x.shape[op.axis] for x in call.inputs])
    return np.concatenate(call.inputs, op.axis), lambda dy: np.split(dy, ends[:-1], op.axis)


@rule(Slice)
def take_slice(op: Slice, call: Call) -> Result:
    x, where = call.inputs[0], (slice(None),) * op.axis + (slice(op.start, op.start + op.count),)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dx = np.zeros_like(x)
        dx[where] = dy
        return [dx]

    return x[where], backward


@rule(Reshape)
def reshape(op: Reshape, call: Call) -> Result:
    x = call.inputs[0]
    return x.reshape(len(x), *op.shape), lambda dy: [dy.reshape(x.shape)]


@rule(Permute)
def permute(op: Permute, call: Call) -> Result:
    x = call.inputs[0]
    axes = (0, *(axis + 1 for axis in op.axes))
    moved = x.reshape(len(x), *op.view).transpose(axes)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        return [dy.reshape(moved.shape).transpose(np.argsort(axes)).reshape(x.shape)]

    return moved.reshape(len(x), *op.shape), backward


@rule(Constant)
def constant(op: Constant, call: Call) -> Result:
    x = call.inputs[0]
    y = np.zeros((len(x), *op.shape), x.dtype)
    for values in call.params:
        y += values.reshape(op.shape)
    return y, lambda dy: [None, *(dy.sum(0).reshape(values.shape) for values in call.params)]
