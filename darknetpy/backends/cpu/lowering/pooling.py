"""Lowering pooling over any windows."""

from collections.abc import Callable

import numpy as np

from darknetpy.backends.cpu.kernels import pooling
from darknetpy.backends.cpu.kernels.pooling import CHANNEL_BLOCK, Window
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.graph.graph import Node, ceil_div
from darknetpy.graph.ops import PaddedPool

Backward = Callable[[TensorView], None]


def lower_padded_pool(t: Tensors, node: Node, op: PaddedPool, y: TensorView, x: TensorView) -> Backward:
    window = Window(*op.size, *op.stride, *op.padding)
    return (
        lower_means(t, node, window, y, x, counts_padding=True) if op.average else lower_maxima(t, node, window, y, x)
    )


def lower_maxima(t: Tensors, node: Node, window: Window, y: TensorView, x: TensorView) -> Backward:
    t.plan.launch(pooling.max_pool, y.n * y.h, x, window, y)
    jobs = x.n * ceil_div(x.c, CHANNEL_BLOCK)
    return lambda dy: t.plan.launch(pooling.max_pool_backward, jobs, x, window, y, dy, *t.gradient_target(*node.inputs))


def lower_means(t: Tensors, node: Node, window: Window, y: TensorView, x: TensorView, counts_padding: bool) -> Backward:
    def cells(side: int, count: int, size: int, stride: int, padding: int) -> np.ndarray:
        starts, margin = np.arange(count) * stride - padding, padding if counts_padding else 0
        return np.minimum(starts + size, side + margin) - np.maximum(starts, -margin)

    rows = cells(x.h, y.h, window.h, window.stride_y, window.top)
    columns = cells(x.w, y.w, window.w, window.stride_x, window.left)
    shares = t.plan.floats(1 / np.concatenate([rows, columns]))
    t.plan.launch(pooling.average_pool, y.n * y.h, x, window, shares, y)
    backward = pooling.average_pool_backward
    return lambda dy: t.plan.launch(backward, x.n * x.h, dy, window, shares, *t.gradient_target(*node.inputs))
