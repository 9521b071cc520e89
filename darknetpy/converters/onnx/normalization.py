"""ONNX rules for batch norm, softmax and the normalisations across channels."""

import numpy as np

from darknetpy.converters.onnx.builder import Value, concatenate
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph.ops import AxisSoftmax, BatchNorm, L2Norm, LocalResponse, NormalizeChannels, ResponseNorm, Softmax

EPSILON = 1e-5


@rule(BatchNorm)
def batch_norm(op: BatchNorm, call: Call) -> Value:
    """ONNX has no epsilon outside the square root, so its effect is folded into the scales."""
    scales, biases, mean, variance = (param.astype(np.float64) for param in call.params)
    scales *= np.sqrt(variance + EPSILON) / (np.sqrt(variance + op.inner_epsilon) + op.outer_epsilon)
    return call.x.op("BatchNormalization", scales, biases, mean, variance, epsilon=EPSILON)


@rule(AxisSoftmax)
def axis_softmax(op: AxisSoftmax, call: Call) -> Value:
    return call.x.op("Softmax", axis=op.axis)


@rule(Softmax)
def softmax(op: Softmax, call: Call) -> Value:
    """Groups of equal size share one Softmax node, so a tree with thousands of groups needs only a few."""
    length = call.shape.size // (op.blocks * op.positions)
    x = call.x.reshape(length, op.positions)
    group_sizes = np.zeros(length, int)  # the size of each entry's group, or 0 if it is only copied
    group_sizes[op.start : op.start + sum(op.sizes)] = np.repeat(op.sizes, op.sizes)
    parts = []
    for size in np.unique(group_sizes):
        entries = np.flatnonzero(group_sizes == size)
        part = x.take(1, entries, length)
        if size:
            groups = part.reshape(size, op.positions) / op.temperature
            part = groups.op("Softmax", axis=1).reshape(len(entries), op.positions)
        parts.append(part)
    order = np.argsort(np.argsort(group_sizes, kind="stable"))
    return concatenate(parts, axis=1).take(1, order, length).reshape(*op.shape)


def _nearby_squares(call: Call, size: int) -> Value:
    """Return the sum of squares over a sliding window of channels."""
    (c, h, w), pads = call.shape, ((size - 1) // 2, 0, size // 2, 0)
    squares = (call.x * call.x).reshape(1, c, h * w)
    return squares.op("Conv", np.ones((1, 1, size, 1)), kernel_shape=(size, 1), pads=pads).reshape(c, h, w)


@rule(ResponseNorm)
def response_norm(op: ResponseNorm, call: Call) -> Value:
    """ONNX's LRN cannot be used, because Darknet subtracts one channel's square from every sum."""
    sums = _nearby_squares(call, op.size)
    if op.size // 2 < call.shape.c:
        excluded = call.x.slice(1, op.size // 2, op.size // 2 + 1)
        sums -= excluded * excluded
    return call.x * (sums * op.alpha + op.kappa).op("Pow", -op.beta)


@rule(LocalResponse)
def local_response(op: LocalResponse, call: Call) -> Value:
    x, edges = call.x, (op.size // 2,) * 4
    if not op.within and op.alpha > 0 and op.beta > 0:  # ONNX Runtime's LRN needs positive alpha and beta
        return x.op("LRN", size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))
    if op.within:
        means = (x * x).op("AveragePool", kernel_shape=(op.size,) * 2, pads=edges, count_include_pad=1)
    else:
        means = _nearby_squares(call, op.size) / op.size
    return x * (means * op.alpha + op.k).op("Pow", -op.beta)


@rule(L2Norm)
def l2_norm(op: L2Norm, call: Call) -> Value:
    return call.x / (call.x * call.x).sum(1).op("Sqrt").op("Max", float(np.finfo(np.float32).tiny))


@rule(NormalizeChannels)
def normalize_channels(op: NormalizeChannels, call: Call) -> Value:
    x = call.x - call.x.op("ReduceMax", axes=[1], keepdims=1) if op.function == "exp_less_max" else call.x
    parts = x.op("Relu" if op.function == "relu" else "Exp")
    return parts / (parts.sum(1) + 1e-4)
