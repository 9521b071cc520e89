"""Pooling and upsampling in ONNX."""

from typing import Any

import numpy as np

from darknetpy.convert.onnx.builder import Value
from darknetpy.convert.onnx.rules import Call, rule
from darknetpy.graph.ops import AveragePool, BlockSum, DepthMax, GlobalAverage, MaxPool, PaddedPool, Pair, Upsample


def _windows(call: Call, size: Pair, stride: Pair, before: Pair) -> dict[str, Any]:
    """Only as much padding at the end as the last window reaches: runtimes want less than a window of it."""
    reach = (np.array(call.output[1:]) - 1) * stride + size - before
    after = np.maximum(reach - call.shape[1:], 0).tolist()
    return {"kernel_shape": size, "strides": stride, "pads": (*before, *after)}


@rule(MaxPool)
def max_pool(op: MaxPool, call: Call) -> Value:
    return call.x.op("MaxPool", **_windows(call, (op.size,) * 2, op.stride, (op.padding // 2,) * 2))


@rule(AveragePool)
def average_pool(op: AveragePool, call: Call) -> Value:
    return call.x.op("AveragePool", **_windows(call, (op.size,) * 2, op.stride, (op.padding // 2,) * 2))


@rule(PaddedPool)
def padded_pool(op: PaddedPool, call: Call) -> Value:
    """Runtimes disagree on ceil_mode, so the overhang is padding, and a factor mends the averages that count it."""
    windows = _windows(call, op.size, op.stride, op.padding)
    if not op.average:
        return call.x.op("MaxPool", **windows)
    axes = zip(call.shape[1:], op.size, op.stride, op.padding, op.windows, strict=True)
    rows, columns = (size / np.minimum(size, side + 2 * pad - step * np.arange(n)) for side, size, step, pad, n in axes)
    return call.x.op("AveragePool", count_include_pad=1, **windows) * np.outer(rows, columns)[None, None]


@rule(GlobalAverage)
def global_average(op: GlobalAverage, call: Call) -> Value:
    return call.x.op("GlobalAveragePool")


@rule(DepthMax)
def depth_max(op: DepthMax, call: Call) -> Value:
    c, h, w = call.shape
    channels = np.arange(c + -c % op.maps)
    channels[c:] -= op.maps  # a repeat changes no maximum
    candidates = call.x.take(1, channels, c).reshape(len(channels) // op.maps, op.maps, h * w)
    return candidates.op("ReduceMax", axes=[1], keepdims=1).reshape(*call.output)


@rule(Upsample)
def upsample(op: Upsample, call: Call) -> Value:
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return call.x.op("Resize", None, np.array([1, 1, op.stride, op.stride]), **nearest) * op.scale


@rule(BlockSum)
def block_sum(op: BlockSum, call: Call) -> Value:
    block = (op.stride, op.stride)
    return call.x.op("AveragePool", kernel_shape=block, strides=block) * (op.scale * op.stride**2)
