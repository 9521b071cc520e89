"""ONNX rules for the operations that only move values."""

import numpy as np

from darknetpy.converters.onnx.builder import Value, concatenate
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Detach
from darknetpy.graph.ops import Concat, Constant, Crop, Permute, Reshape, Slice, Unavailable


@rule(Detach)
def detach(op: Detach, call: Call) -> Value:
    return call.x


@rule(Concat)
def concat(op: Concat, call: Call) -> Value:
    return concatenate(call.inputs, op.axis)


@rule(Slice)
def take_slice(op: Slice, call: Call) -> Value:
    return call.x.slice(op.axis, op.start, op.start + op.count)


@rule(Crop)
def crop(op: Crop, call: Call) -> Value:
    top, left = (call.shape.h - op.height) // 2, (call.shape.w - op.width) // 2
    return call.x.slice(2, top, top + op.height).slice(3, left, left + op.width)


@rule(Reshape)
def reshape(op: Reshape, call: Call) -> Value:
    return call.x.reshape(*op.shape)


@rule(Permute)
def permute(op: Permute, call: Call) -> Value:
    return call.x.reshape(*op.view).transpose(0, *(axis + 1 for axis in op.axes)).reshape(*op.shape)


@rule(Constant)
def constant(op: Constant, call: Call) -> Value:
    values = call.params[0].reshape(op.shape) if call.params else np.zeros(op.shape)
    repeats = concatenate([call.x.lengths(0, 1), call.x.integers(*op.shape)], axis=0)
    return call.x.builder.node("Expand", values[None], repeats)


@rule(Unavailable)
def unavailable(op: Unavailable, call: Call) -> Value:
    raise DarknetError(op.message, op.where)
