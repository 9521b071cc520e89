"""Rules for the operations that only move values."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.graph.graph import Detach
from darknetpy.graph.ops import AxisConcat, BatchConcat, BatchSlice, ChannelSlice, Concat, Constant, Permute, Reshape


def _join(parts: Sequence[np.ndarray], axis: int) -> tuple[np.ndarray, Backward]:
    ends = np.cumsum([part.shape[axis] for part in parts])
    return np.concatenate(parts, axis), lambda dy: np.split(dy, ends[:-1], axis)


def _cut(x: np.ndarray, where: tuple[slice, ...]) -> tuple[np.ndarray, Backward]:
    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dx = np.zeros_like(x)
        dx[where] = dy
        return [dx]

    return x[where], backward


@rule(Detach)
def detach(op: Detach, call: Call) -> tuple[np.ndarray, Backward]:
    return call.inputs[0], lambda dy: [None]


@rule(Concat)
def concat(op: Concat, call: Call) -> tuple[np.ndarray, Backward]:
    return _join(call.inputs, axis=1)


@rule(AxisConcat)
def axis_concat(op: AxisConcat, call: Call) -> tuple[np.ndarray, Backward]:
    return _join(call.inputs, op.axis)


@rule(BatchConcat)
def batch_concat(op: BatchConcat, call: Call) -> tuple[np.ndarray, Backward]:
    return _join(call.inputs, axis=0)


@rule(ChannelSlice)
def channel_slice(op: ChannelSlice, call: Call) -> tuple[np.ndarray, Backward]:
    return _cut(call.inputs[0], (slice(None), slice(op.start, op.start + op.count)))


@rule(BatchSlice)
def batch_slice(op: BatchSlice, call: Call) -> tuple[np.ndarray, Backward]:
    return _cut(call.inputs[0], (slice(op.start, op.start + op.count),))


@rule(Reshape)
def reshape(op: Reshape, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    return x.reshape(len(x), *op.shape), lambda dy: [dy.reshape(x.shape)]


@rule(Permute)
def permute(op: Permute, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    axes = (0, *(axis + 1 for axis in op.axes))
    moved = x.reshape(len(x), *op.view).transpose(axes)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        return [dy.reshape(moved.shape).transpose(np.argsort(axes)).reshape(x.shape)]

    return moved.reshape(len(x), *op.shape), backward


@rule(Constant)
def constant(op: Constant, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    y = np.zeros((len(x), *op.shape), x.dtype)
    for values in call.params:
        y += values.reshape(op.shape)
    return y, lambda dy: [None, *(dy.sum(0).reshape(values.shape) for values in call.params)]
