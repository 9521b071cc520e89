"""ONNX rules for elementwise arithmetic."""

from functools import reduce
from operator import add

import numpy as np

from darknetpy.backends.reference.arithmetic import normalize_sum
from darknetpy.converters.onnx.builder import Value, per_channel
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph import ops


@rule(ops.Bias)
def bias(op: ops.Bias, call: Call) -> Value:
    return call.x + per_channel(call.params[0])


@rule(ops.Scale)
def scale(op: ops.Scale, call: Call) -> Value:
    return call.x * per_channel(call.params[0]) + per_channel(call.params[1])


@rule(ops.Add)
def total(op: ops.Add, call: Call) -> Value:
    return call.x + call.inputs[1]


@rule(ops.Multiply)
def multiply(op: ops.Multiply, call: Call) -> Value:
    return call.x * call.inputs[1]


@rule(ops.Maximum)
def maximum(op: ops.Maximum, call: Call) -> Value:
    return call.x.op("Max", call.inputs[1])


@rule(ops.Affine)
def affine(op: ops.Affine, call: Call) -> Value:
    return call.x * op.scale + op.shift


@rule(ops.PadAndScale)
def pad_and_scale(op: ops.PadAndScale, call: Call) -> Value:
    edges = (0, 0, op.padding, op.padding)
    return call.x.pad(edges, edges) * per_channel(op.scale) + per_channel(op.shift)


@rule(ops.HeadActivation)
def head_activation(op: ops.HeadActivation, call: Call) -> Value:
    x, logistic, scales = call.x, per_channel(op.logistic), per_channel(op.scale)
    parts = [x.op("Sigmoid") * (scales * logistic)] if logistic.any() else []
    parts += [] if logistic.all() else [x * (scales * ~logistic)]
    return reduce(add, parts) + per_channel(op.shift)


def _resize_channels(x: Value, channels: int, wanted: int) -> Value:
    return x.slice(1, 0, wanted) if channels > wanted else x.pad((0, 0, 0, 0), (0, wanted - channels, 0, 0))


@rule(ops.Overlay)
def overlay(op: ops.Overlay, call: Call) -> Value:
    (x, source), (own, other) = call.inputs, call.shapes
    x_step, source_step = max(own.w // other.w, 1), max(other.w // own.w, 1)
    overlap = [slice(min(own.c, other.c))]
    for axis, length, other_length in ((2, own.h, other.h), (3, own.w, other.w)):
        cells = min(length, other_length)
        overlap.append(slice(0, cells * x_step, x_step))
        indices = np.full(length, other_length)  # a line of zeros, added past the source's end
        indices[overlap[-1]] = np.arange(cells) * source_step
        extra = int(cells < length)
        source = source.pad((0,) * 4, [extra * (each == axis) for each in range(4)])
        source = source.take(axis, indices, other_length + extra)
    gains = np.ones(own, np.float32)
    gains[tuple(overlap)] = op.alpha
    return x * gains[None] + _resize_channels(source, other.c, own.c) * op.beta


@rule(ops.WeightedSum)
def weighted_sum(op: ops.WeightedSum, call: Call) -> Value:
    weights = call.params[0]
    if op.normalization != "none":
        weights, _ = normalize_sum(
            weights, "relu" if op.normalization == "relu" else "exp_less_max", axis=0, floor=0.001
        )
    operands = (_resize_channels(x, shape.c, call.shape.c) for x, shape in zip(call.inputs, call.shapes, strict=True))
    return reduce(add, (x * per_channel(gains) for x, gains in zip(operands, weights, strict=True)))
