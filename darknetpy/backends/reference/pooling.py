"""Rules for pooling and upsampling."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.backends.reference.windows import Windows
from darknetpy.graph.graph import Shape
from darknetpy.graph.ops import BlockSum, DepthMax, GlobalAverage, Pool, Upsample


def _to_first_maximum(candidates: np.ndarray, dy: np.ndarray, axis: int) -> np.ndarray:
    spread = np.zeros(candidates.shape, dy.dtype)
    np.put_along_axis(spread, candidates.argmax(axis, keepdims=True), np.expand_dims(dy, axis), axis)
    return spread


@rule(Pool)
def pool(op: Pool, call: Call) -> Result:
    x, windows = call.inputs[0], Windows(op.size, op.stride, op.before, op.after)
    cells = windows.gather(x, fill=0 if op.average else -np.inf)

    def to_input(d_cells: np.ndarray) -> Sequence[np.ndarray]:
        return [windows.scatter(d_cells, *x.shape[2:])]

    if op.average:
        rows, columns = op.divisors(Shape(*x.shape[1:]))
        counts = np.outer(rows, columns).astype(x.dtype)
        y = cells.sum((2, 3)) / counts
        return y, lambda dy: to_input(np.broadcast_to((dy / counts)[:, :, None, None], cells.shape))
    candidates = cells.reshape(*x.shape[:2], -1, *cells.shape[4:])
    return candidates.max(2), lambda dy: to_input(_to_first_maximum(candidates, dy, 2).reshape(cells.shape))


@rule(DepthMax)
def depth_max(op: DepthMax, call: Call) -> Result:
    x = call.inputs[0]
    images, channels, height, width = x.shape
    padded = np.pad(x, ((0, 0), (0, -channels % op.maps), (0, 0), (0, 0)), constant_values=-np.inf)
    candidates = padded.reshape(images, -1, op.maps, height, width)
    return candidates.max(1), lambda dy: [_to_first_maximum(candidates, dy, 1).reshape(padded.shape)[:, :channels]]


@rule(GlobalAverage)
def global_average(op: GlobalAverage, call: Call) -> Result:
    x = call.inputs[0]
    return x.mean((2, 3), keepdims=True), lambda dy: [np.broadcast_to(dy / (x.shape[2] * x.shape[3]), x.shape)]


def _repeat(x: np.ndarray, stride: int) -> np.ndarray:
    return x.repeat(stride, 2).repeat(stride, 3)


def _sum_blocks(x: np.ndarray, stride: int) -> np.ndarray:
    rows, columns = x.shape[2] // stride, x.shape[3] // stride
    return x[:, :, : rows * stride, : columns * stride].reshape(*x.shape[:2], rows, stride, columns, stride).sum((3, 5))


@rule(Upsample)
def upsample(op: Upsample, call: Call) -> Result:
    return op.scale * _repeat(call.inputs[0], op.stride), lambda dy: [op.scale * _sum_blocks(dy, op.stride)]


@rule(BlockSum)
def block_sum(op: BlockSum, call: Call) -> Result:
    x = call.inputs[0]
    left_over = ((0, 0), (0, 0), (0, x.shape[2] % op.stride), (0, x.shape[3] % op.stride))
    return op.scale * _sum_blocks(x, op.stride), lambda dy: [np.pad(op.scale * _repeat(dy, op.stride), left_over)]
