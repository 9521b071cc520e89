"""Rules for pooling and upsampling."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.backends.reference.windows import Windows
from darknetpy.graph.ops import AveragePool, BlockSum, DepthMax, GlobalAverage, MaxPool, Pool, Upsample


def _windows(op: Pool) -> Windows:
    before = op.padding // 2
    return Windows((op.size,) * 2, op.stride, (before,) * 2, (op.padding - before,) * 2)


def _to_first_maximum(candidates: np.ndarray, dy: np.ndarray, axis: int) -> np.ndarray:
    spread = np.zeros(candidates.shape, dy.dtype)
    np.put_along_axis(spread, candidates.argmax(axis, keepdims=True), np.expand_dims(dy, axis), axis)
    return spread


@rule(MaxPool)
def max_pool(op: MaxPool, call: Call) -> tuple[np.ndarray, Backward]:
    return window_maxima(_windows(op), call.inputs[0])


def window_maxima(windows: Windows, x: np.ndarray) -> tuple[np.ndarray, Backward]:
    cells = windows.gather(x, fill=-np.inf)
    candidates = cells.reshape(*x.shape[:2], -1, *cells.shape[4:])

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        return [windows.scatter(_to_first_maximum(candidates, dy, 2).reshape(cells.shape), *x.shape[2:])]

    return candidates.max(2), backward


@rule(DepthMax)
def depth_max(op: DepthMax, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    images, channels, height, width = x.shape
    padded = np.pad(x, ((0, 0), (0, -channels % op.maps), (0, 0), (0, 0)), constant_values=-np.inf)
    candidates = padded.reshape(images, -1, op.maps, height, width)
    return candidates.max(1), lambda dy: [_to_first_maximum(candidates, dy, 1).reshape(padded.shape)[:, :channels]]


@rule(AveragePool)
def average_pool(op: AveragePool, call: Call) -> tuple[np.ndarray, Backward]:
    x, windows = call.inputs[0], _windows(op)
    return window_means(windows, x, windows.gather(np.ones_like(x[:1, :1])).sum((2, 3)))


def window_means(windows: Windows, x: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Backward]:
    cells = windows.gather(x)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        return [windows.scatter(np.broadcast_to((dy / counts)[:, :, None, None], cells.shape), *x.shape[2:])]

    return cells.sum((2, 3)) / counts, backward


@rule(GlobalAverage)
def global_average(op: GlobalAverage, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    return x.mean((2, 3), keepdims=True), lambda dy: [np.broadcast_to(dy / (x.shape[2] * x.shape[3]), x.shape)]


def _repeat(x: np.ndarray, stride: int) -> np.ndarray:
    return x.repeat(stride, 2).repeat(stride, 3)


def _sum_blocks(x: np.ndarray, stride: int) -> np.ndarray:
    rows, columns = x.shape[2] // stride, x.shape[3] // stride
    return x[:, :, : rows * stride, : columns * stride].reshape(*x.shape[:2], rows, stride, columns, stride).sum((3, 5))


@rule(Upsample)
def upsample(op: Upsample, call: Call) -> tuple[np.ndarray, Backward]:
    return op.scale * _repeat(call.inputs[0], op.stride), lambda dy: [op.scale * _sum_blocks(dy, op.stride)]


@rule(BlockSum)
def block_sum(op: BlockSum, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    left_over = ((0, 0), (0, 0), (0, x.shape[2] % op.stride), (0, x.shape[3] % op.stride))
    return op.scale * _sum_blocks(x, op.stride), lambda dy: [np.pad(op.scale * _repeat(dy, op.stride), left_over)]
