"""Sums and elementwise products in ONNX."""

from functools import reduce
from operator import add

import numpy as np

from darknetpy.backends.reference.arithmetic import shares
from darknetpy.convert.onnx.builder import Value, per_channel
from darknetpy.convert.onnx.rules import Call, rule
from darknetpy.graph.ops import (
    Add,
    Affine,
    Bias,
    HeadActivation,
    Maximum,
    Multiply,
    Overlay,
    PadAndScale,
    Scale,
    WeightedSum,
)


@rule(Bias)
def bias(op: Bias, call: Call) -> Value:
    return call.x + per_channel(call.params[0])


@rule(Scale)
def scale(op: Scale, call: Call) -> Value:
    return call.x * per_channel(call.params[0]) + per_channel(call.params[1])


@rule(Add)
def total(op: Add, call: Call) -> Value:
    return call.x + call.inputs[1]


@rule(Multiply)
def multiply(op: Multiply, call: Call) -> Value:
    return call.x * call.inputs[1]


@rule(Maximum)
def maximum(op: Maximum, call: Call) -> Value:
    return call.x.op("Max", call.inputs[1])


@rule(Affine)
def affine(op: Affine, call: Call) -> Value:
    return call.x * op.scale + op.shift


@rule(PadAndScale)
def pad_and_scale(op: PadAndScale, call: Call) -> Value:
    edges = (0, 0, op.padding, op.padding)
    return call.x.pad(edges, edges) * per_channel(op.scale) + per_channel(op.shift)


@rule(HeadActivation)
def squash(op: HeadActivation, call: Call) -> Value:
    x, logistic, scales = call.x, per_channel(op.logistic), per_channel(op.scale)
    parts = [x.op("Sigmoid") * (scales * logistic)] if logistic.any() else []
    parts += [] if logistic.all() else [x * (scales * ~logistic)]
    return reduce(add, parts) + per_channel(op.shift)


def _fit_channels(x: Value, channels: int, wanted: int) -> Value:
    return x.slice(1, 0, wanted) if channels > wanted else x.pad((0, 0, 0, 0), (0, wanted - channels, 0, 0))


@rule(Overlay)
def overlay(op: Overlay, call: Call) -> Value:
    (x, source), (own, other) = call.inputs, call.shapes
    spread, skip = max(own.w // other.w, 1), max(other.w // own.w, 1)
    meeting = [slice(min(own.c, other.c))]
    for axis, length, other_length in ((2, own.h, other.h), (3, own.w, other.w)):
        cells = min(length, other_length)
        meeting.append(slice(0, cells * spread, spread))
        indices = np.full(length, other_length)  # a line of zeros, added past the source's end
        indices[meeting[-1]] = np.arange(cells) * skip
        extra = int(cells < length)
        source = source.pad((0,) * 4, [extra * (each == axis) for each in range(4)])
        source = source.take(axis, indices, other_length + extra)
    gains = np.ones(own, np.float32)
    gains[tuple(meeting)] = op.alpha
    return x * gains[None] + _fit_channels(source, other.c, own.c) * op.beta


@rule(WeightedSum)
def weighted_sum(op: WeightedSum, call: Call) -> Value:
    weights = call.params[0]
    if op.normalization != "none":
        weights, _ = shares(weights, "relu" if op.normalization == "relu" else "exp_less_max", axis=0, floor=0.001)
    operands = (_fit_channels(x, shape.c, call.shape.c) for x, shape in zip(call.inputs, call.shapes, strict=True))
    return reduce(add, (x * per_channel(gains) for x, gains in zip(operands, weights, strict=True)))
