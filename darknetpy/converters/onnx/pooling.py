"""ONNX rules for pooling and upsampling."""

import numpy as np

from darknetpy.converters.onnx.builder import Value
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph.ops import BlockSum, DepthMax, GlobalAverage, Pool, Upsample


@rule(Pool)
def pool(op: Pool, call: Call) -> Value:
    # Runtimes disagree on ceil_mode and reject padding as large as a window, so pad just as far as the last one ends.
    reach = (np.array(call.output[1:]) - 1) * op.stride + op.size - op.before
    after = np.maximum(reach - call.shape[1:], 0).tolist()
    windows = {"kernel_shape": op.size, "strides": op.stride, "pads": (*op.before, *after)}
    if not (op.average and op.counts_padding):
        return call.x.op("AveragePool" if op.average else "MaxPool", **windows)
    # ONNX divides by the whole window, but Caffe leaves out the part that extends past its own padding.
    rows, columns = (size / counts for size, counts in zip(op.size, op.divisors(call.shape), strict=True))
    return call.x.op("AveragePool", count_include_pad=1, **windows) * np.outer(rows, columns)[None, None]


@rule(GlobalAverage)
def global_average(op: GlobalAverage, call: Call) -> Value:
    return call.x.op("GlobalAveragePool")


@rule(DepthMax)
def depth_max(op: DepthMax, call: Call) -> Value:
    c, h, w = call.shape
    channels = np.arange(c + -c % op.maps)
    channels[c:] -= op.maps  # pad with repeated channels, which cannot change a maximum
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
