"""Lower pooling and upsampling to CPU kernels."""

import numpy as np

from darknetpy.backends.cpu.kernels import pooling
from darknetpy.backends.cpu.kernels.max_pooling import MaxWindow, max_pool, max_pool_backward
from darknetpy.backends.cpu.kernels.pooling import CHANNEL_BLOCK, Window
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cpu.plan import NO_VIEW
from darknetpy.backends.memory import round_up
from darknetpy.graph.graph import Node, Op, Tensor, ceil_div
from darknetpy.graph.ops import GlobalAverage, Pool, Upsample
from darknetpy.jit.target import LANES


def sum_blocks(
    t: Tensors, x: TensorView, scale: float, y: TensorView, accumulate: bool = False, factor: TensorView = NO_VIEW
) -> None:
    t.plan.launch(pooling.sum_blocks, y.n * y.h * ceil_div(y.c, CHANNEL_BLOCK), x, factor, scale, y, accumulate)


def _upsample(t: Tensors, x: TensorView, scale: float, y: TensorView, accumulate: bool = False) -> None:
    jobs, rows = t.plan.partition(x.n * x.h, x.n * x.h // t.plan.pixel_jobs(y)[0])
    t.plan.launch(pooling.upsample, jobs, x, y.h // x.h, scale, y, accumulate, rows)


def _max_pool(t: Tensors, source: Tensor, window: MaxWindow, y: TensorView, x: TensorView) -> Backward:
    width = round_up(x.c, LANES)
    t.plan.launch(max_pool, y.n * y.h, x, window, y, width, scratch=x.w * width)
    is_partition = window[2:] == (window.h, window.w, 0, 0) and (x.h, x.w) == (y.h * window.h, y.w * window.w)

    def backward(dy: TensorView) -> None:
        if is_partition:
            t.plan.launch(max_pool_backward, y.n * y.h, x, window, y, dy, *t.gradient_target(source), 1, x.c)
        else:  # Windows may overlap, so jobs split by image and channel.
            jobs = x.n * ceil_div(x.c, CHANNEL_BLOCK)
            t.plan.launch(max_pool_backward, jobs, x, window, y, dy, t.gradient(source), True, y.h, CHANNEL_BLOCK)

    return backward


@lowers(Pool)
def _lower_pool(t: Tensors, node: Node, op: Pool, y: TensorView, x: TensorView) -> Backward:
    (source,), window, launch = node.inputs, Window(*op.size, *op.stride, *op.before), t.plan.launch
    if not op.average:
        x, top = t.under_windows(source, t.rows or range(y.h), window.h, window.stride_y, window.top)
        return _max_pool(t, source, MaxWindow(*window._replace(top=top)), y, x)
    size = window.h
    if not op.counts_padding and window == (size, size, size, size, 0, 0) and (x.h, x.w) == (y.h * size, y.w * size):
        sum_blocks(t, x, size**-2, y)  # the windows cover each pixel exactly once, which has faster kernels
        return lambda dy: _upsample(t, dy, size**-2, *t.gradient_target(source))
    scales = t.plan.floats(1 / np.concatenate(op.divisors(source.shape)))
    launch(pooling.average_pool, y.n * y.h, x, window, scales, y)
    return lambda dy: launch(pooling.average_pool_backward, x.n * x.h, dy, window, scales, *t.gradient_target(source))


@lowers(GlobalAverage)
def _lower_global_average(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    sum_blocks(t, x, 1 / (x.h * x.w), y)
    return lambda dy: t.add_gradient(node.inputs[0], dy, 1 / (x.h * x.w))


@lowers(Upsample)
def _lower_upsample(t: Tensors, node: Node, op: Upsample, y: TensorView, x: TensorView) -> Backward:
    _upsample(t, x, op.scale, y)
    return lambda dy: sum_blocks(t, dy, op.scale, *t.gradient_target(*node.inputs))
