"""Rules for convolutions and dense layers, as im2col and matrix multiplication."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.backends.reference.windows import Windows
from darknetpy.graph.ops import BinaryConvolution, Convolution, Deconvolution, Dense, Local


def _square_windows(op: Local | Deconvolution) -> Windows:
    return Windows((op.size,) * 2, (op.stride,) * 2, (op.padding,) * 2, (op.padding,) * 2)


@rule(Convolution)
def convolution(op: Convolution, call: Call) -> Result:
    (x,), (weights,) = call.inputs, call.params
    windows = Windows(op.size, op.stride, op.padding, op.padding, op.dilation)
    cells = windows.gather(x)
    linked = np.array(op.links, bool)[:, :, None, None] if op.links else True
    filters = np.where(linked, weights, 0).reshape(op.groups, op.filters // op.groups, -1)
    columns_shape = (len(x), op.groups, filters.shape[2], -1)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dy = dy.reshape(len(x), *filters.shape[:2], -1)
        dx = windows.scatter((filters.mT @ dy).reshape(cells.shape), *x.shape[2:])
        return dx, np.where(linked, (dy @ cells.reshape(columns_shape).mT).sum(0).reshape(weights.shape), 0)

    return (filters @ cells.reshape(columns_shape)).reshape(len(x), op.filters, *cells.shape[4:]), backward


@rule(BinaryConvolution)
def binary_convolution(op: BinaryConvolution, call: Call) -> Result:
    (x,), (weights,) = call.inputs, call.params
    magnitude = np.abs(weights).mean(axis=(1, 2, 3), keepdims=True)
    signs, filters = np.where(x > 0, 1, -1).astype(x.dtype), np.where(weights > 0, magnitude, -magnitude)
    y, plain_backward = convolution(op.plain, replace(call, inputs=[signs], params=[filters]))

    def backward(dy: np.ndarray) -> Sequence[np.ndarray | None]:
        dx, d_weights = plain_backward(dy)
        assert dx is not None
        return (np.abs(x) < 1) * dx, d_weights

    return y, backward


@rule(Deconvolution)
def deconvolution(op: Deconvolution, call: Call) -> Result:
    (x,), (weights,) = call.inputs, call.params
    windows = _square_windows(op)
    pixels, filters = x.reshape(*x.shape[:2], -1), weights.reshape(len(weights), -1)
    cells = (filters.T @ pixels).reshape(len(x), op.filters, op.size, op.size, *x.shape[2:])

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        columns = windows.gather(dy).reshape(len(x), filters.shape[1], -1)
        return (filters @ columns).reshape(x.shape), (pixels @ columns.mT).sum(0).reshape(weights.shape)

    height, width = ((side - 1) * op.stride + op.size - 2 * op.padding for side in x.shape[2:])
    return windows.scatter(cells, height, width), backward


@rule(Local)
def local(op: Local, call: Call) -> Result:
    (x,), (weights, biases) = call.inputs, call.params
    windows = _square_windows(op)
    cells = windows.gather(x)
    filters = weights.reshape(len(weights), op.filters, -1)
    columns = cells.reshape(len(x), -1, len(weights)).T  # positions first, images last

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dy = dy.reshape(len(x), op.filters, -1)
        dx = windows.scatter((filters.mT @ dy.T).T.reshape(cells.shape), *x.shape[2:])
        return dx, (dy.T @ columns.mT).reshape(weights.shape), dy.sum(0)

    return ((filters @ columns).T + biases).reshape(len(x), op.filters, *cells.shape[4:]), backward


@rule(Dense)
def dense(op: Dense, call: Call) -> Result:
    (x,), (weights,) = call.inputs, call.params
    rows = x.reshape(len(x), -1)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dy = dy.reshape(len(x), -1)
        return (dy @ weights).reshape(x.shape), dy.T @ rows

    return (rows @ weights.T)[:, :, None, None], backward
