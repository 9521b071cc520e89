"""ONNX rules for convolutions and dense layers."""

from dataclasses import replace

import numpy as np

from darknetpy.backends.reference.windows import Windows
from darknetpy.converters.onnx.builder import Value, per_channel
from darknetpy.converters.onnx.rules import Call, rule
from darknetpy.graph.ops import BinaryConvolution, Convolution, Deconvolution, Dense, Local


@rule(Convolution)
def convolution(op: Convolution, call: Call) -> Value:
    weights = np.where(np.array(op.links)[:, :, None, None], call.params[0], 0) if op.links else call.params[0]
    window = {"kernel_shape": op.size, "strides": op.stride, "pads": op.padding * 2, "dilations": (op.dilation,) * 2}
    return call.x.op("Conv", weights, group=op.groups, **window)


@rule(BinaryConvolution)
def binary_convolution(op: BinaryConvolution, call: Call) -> Value:
    (weights,) = call.params
    signs = replace(call, inputs=[call.x.above(0) * 2 - 1], params=[np.where(weights > 0, 1, -1)])
    return convolution(op.plain, signs) * per_channel(np.abs(weights).mean(axis=(1, 2, 3)))


@rule(Deconvolution)
def deconvolution(op: Deconvolution, call: Call) -> Value:
    window = {"kernel_shape": (op.size,) * 2, "strides": (op.stride,) * 2, "pads": (op.padding,) * 4}
    return call.x.op("ConvTranspose", call.params[0], **window)


@rule(Dense)
def dense(op: Dense, call: Call) -> Value:
    return call.x.reshape(call.shape.size).op("Gemm", call.params[0], transB=1).reshape(*call.output)


@rule(Local)
def local(op: Local, call: Call) -> Value:
    """ONNX has no locally connected layer, so gather each position's patch and run a batched MatMul."""
    (weights, biases), (c, h, w), edges = call.params, call.shape, (0, 0, op.padding, op.padding)
    cells = np.arange(c * (h + 2 * op.padding) * (w + 2 * op.padding)).reshape(1, c, h + 2 * op.padding, -1)
    positions, patch = len(weights), c * op.size**2
    indices = Windows((op.size,) * 2, (op.stride,) * 2, (0, 0), (0, 0)).gather(cells).reshape(patch, positions).T
    patches = call.x.pad(edges, edges).reshape(cells.size).take(1, indices.ravel(), cells.size)
    filters = weights.reshape(positions, -1, patch).mT
    y = patches.reshape(positions, patch).transpose(1, 0, 2).op("MatMul", filters)
    return (y.transpose(1, 2, 0) + biases[None]).reshape(*call.output)
