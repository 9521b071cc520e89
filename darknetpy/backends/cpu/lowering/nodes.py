"""Lowering the operations that stand alone. Each function plans the forward pass and returns the backward one."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from darknetpy.backends.cpu.kernels import elementwise, pooling
from darknetpy.backends.cpu.kernels.pooling import CHANNEL_BLOCK, Window
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.fallback import on_host
from darknetpy.backends.cpu.lowering.pooling import lower_maxima, lower_means, lower_padded_pool
from darknetpy.backends.cpu.lowering.prelu import lower_prelu
from darknetpy.backends.cpu.lowering.rewrite import Patches, Unflatten
from darknetpy.backends.cpu.lowering.tensors import Tensors, channels, images
from darknetpy.backends.cpu.plan import NO_VIEW
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Node, Op, ceil_div
from darknetpy.graph.ops import AveragePool

Backward = Callable[[TensorView], None]
Lowering = Callable[..., Backward]
_LOWERINGS: dict[type[Op], Lowering] = {
    ops.PaddedPool: lower_padded_pool,
    ops.PRelu: lower_prelu,
    ops.LeakyRelu: lower_prelu,
}


def lower_node(t: Tensors, node: Node) -> Backward:
    if isinstance(node.op, ops.PadAndScale) and node.inputs[0] is t.graph.input and not t.graph.input_gradient:
        return _pad_and_scale(t, node.op, t.value(node.output))
    lowering = _LOWERINGS.get(type(node.op), on_host)
    return lowering(t, node, node.op, t.value(node.output), *map(t.value, node.inputs))


def _lowers(op_type: type[Op]) -> Callable[[Lowering], Lowering]:
    return lambda function: _LOWERINGS.setdefault(op_type, function)


def _channel_blocks(x: TensorView) -> int:
    return ceil_div(x.c, CHANNEL_BLOCK)


def _sum_blocks(
    t: Tensors, x: TensorView, scale: float, y: TensorView, accumulate: bool = False, factor: TensorView = NO_VIEW
) -> None:
    t.plan.launch(pooling.sum_blocks, y.n * y.h * _channel_blocks(y), x, factor, scale, y, accumulate)


def _spread(t: Tensors, x: TensorView, scale: float, y: TensorView, accumulate: bool = False) -> None:
    jobs, rows = t.plan.partition(x.n * x.h, x.n * x.h // t.plan.pixel_jobs(y)[0])
    t.plan.launch(pooling.upsample, jobs, x, y.h // x.h, scale, y, accumulate, rows)


def _pad_and_scale(t: Tensors, op: ops.PadAndScale, y: TensorView) -> Backward:
    scale, shift = (t.plan.floats(np.broadcast_to(values, y.c)) for values in (op.scale, op.shift))
    t.plan.launch(elementwise.pad_and_scale, y.n, t.planar_input, op.padding, scale, shift, y)
    return lambda dy: None


def _window(op: ops.Pool) -> Window:
    return Window(op.size, op.size, *op.stride, op.padding // 2, op.padding // 2)


@_lowers(ops.MaxPool)
def _max_pool(t: Tensors, node: Node, op: ops.MaxPool, y: TensorView, x: TensorView) -> Backward:
    return lower_maxima(t, node, _window(op), y, x)


@_lowers(AveragePool)
def _average_pool(t: Tensors, node: Node, op: AveragePool, y: TensorView, x: TensorView) -> Backward:
    if not (op.stride == (op.size, op.size) and op.padding < 2 and (x.h, x.w) == (y.h * op.size, y.w * op.size)):
        return lower_means(t, node, _window(op), y, x, counts_padding=False)
    _sum_blocks(t, x, op.size**-2, y)
    return lambda dy: _spread(t, dy, op.size**-2, *t.gradient_target(*node.inputs))


@_lowers(ops.GlobalAverage)
def _global_average(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    _sum_blocks(t, x, 1 / (x.h * x.w), y)
    return lambda dy: t.add_gradient(node.inputs[0], dy, 1 / (x.h * x.w))


@_lowers(ops.Upsample)
def _upsample(t: Tensors, node: Node, op: ops.Upsample, y: TensorView, x: TensorView) -> Backward:
    _spread(t, x, op.scale, y)
    return lambda dy: _sum_blocks(t, dy, op.scale, *t.gradient_target(*node.inputs))


@_lowers(ops.ChannelSlice)
def _channel_slice(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    return lambda dy: None  # a view, and so is its gradient


@_lowers(ops.Concat)
def _concat(t: Tensors, node: Node, op: Op, y: TensorView, *parts: TensorView) -> Backward:
    starts = accumulate((part.c for part in parts), initial=0)
    copied = [
        (tensor, part, start)
        for tensor, part, start in zip(node.inputs, parts, starts, strict=False)
        if part.data != y.data + start
    ]
    for _, part, start in copied:
        t.multiply_add(channels(y, start, part.c), part)

    def backward(dy: TensorView) -> None:
        for tensor, part, start in copied:
            t.add_gradient(tensor, channels(dy, start, part.c))

    return backward


@_lowers(ops.BatchConcat)
def _batch_concat(t: Tensors, node: Node, op: Op, y: TensorView, *parts: TensorView) -> Backward:
    starts = list(accumulate((part.n for part in parts), initial=0))
    for part, start in zip(parts, starts, strict=False):
        t.multiply_add(images(y, start, part.n), part)

    def backward(dy: TensorView) -> None:
        for tensor, start in zip(node.inputs, starts, strict=False):
            t.add_gradient(tensor, images(dy, start, tensor.batch))

    return backward


@_lowers(ops.BatchSlice)
def _batch_slice(t: Tensors, node: Node, op: ops.BatchSlice, y: TensorView, x: TensorView) -> Backward:
    t.multiply_add(y, images(x, op.start, op.count))

    def backward(dy: TensorView) -> None:
        dx = images(t.gradient(*node.inputs), op.start, op.count)
        t.multiply_add(dx, dy, addend=dx)

    return backward


@_lowers(ops.Add)
def _add(t: Tensors, node: Node, op: Op, y: TensorView, a: TensorView, b: TensorView) -> Backward:
    t.multiply_add(y, a, addend=b)

    def backward(dy: TensorView) -> None:
        for tensor in node.inputs:
            t.add_gradient(tensor, dy)

    return backward


@_lowers(ops.Multiply)
def _multiply(t: Tensors, node: Node, op: Op, y: TensorView, a: TensorView, b: TensorView) -> Backward:
    if b.c != a.c:
        return on_host(t, node, op, y, a, b)
    t.multiply_add(y, a, b)

    def backward(dy: TensorView) -> None:
        t.add_gradient(node.inputs[0], dy, b)
        if (b.h, b.w) == (a.h, a.w):
            t.add_gradient(node.inputs[1], dy, a)
        elif node.inputs[1] in t.differentiable:
            _sum_blocks(t, dy, 1.0, *t.gradient_target(node.inputs[1]), factor=a)

    return backward


@_lowers(ops.Affine)
def _affine(t: Tensors, node: Node, op: ops.Affine, y: TensorView, x: TensorView) -> Backward:
    t.multiply_add(y, x, op.scale, op.shift)
    return lambda dy: t.add_gradient(node.inputs[0], dy, op.scale)


@_lowers(Detach)
def _detach(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    t.multiply_add(y, x)
    return lambda dy: None


@_lowers(ops.Dropout)
def _dropout(t: Tensors, node: Node, op: ops.Dropout, y: TensorView, x: TensorView) -> Backward:
    jobs, per_job = t.plan.image_jobs(y)
    mask = t.exchange.seeds, op.salt, int(op.probability * 2**32), 1 / (1 - op.probability)
    t.plan.launch(elementwise.dropout, jobs, x, *mask, y, False, per_job)
    return lambda dy: t.plan.launch(elementwise.dropout, jobs, dy, *mask, *t.gradient_target(*node.inputs), per_job)


@_lowers(ops.HeadActivation)
def _squash(t: Tensors, node: Node, op: ops.HeadActivation, y: TensorView, x: TensorView) -> Backward:
    jobs, per_job = t.plan.pixel_jobs(y)
    t.plan.launch(
        elementwise.head_activation, jobs, x, *map(t.plan.floats, (op.logistic, op.scale, op.shift)), y, per_job
    )
    return lambda dy: t.add_gradient(node.inputs[0], dy)


def _move_patches(t: Tensors, x: TensorView, op: Patches, flat: TensorView, back: bool) -> None:
    t.plan.launch(pooling.move_patches, x.n, x, op.window, op.rows, op.columns, flat, back)


@_lowers(Patches)
def _patches(t: Tensors, node: Node, op: Patches, y: TensorView, x: TensorView) -> Backward:
    _move_patches(t, x, op, y, back=False)
    return lambda dy: _move_patches(t, t.gradient(*node.inputs), op, dy, back=True)


@_lowers(Unflatten)
def _unflatten(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    whole = Patches(Window(y.h, y.w, 1, 1, 0, 0), 1, 1)
    t.multiply_add(y, 0.0)
    _move_patches(t, y, whole, x, back=True)
    # Nothing else reads the flat tensor, so this is its gradient's only writer.
    return lambda dy: _move_patches(t, dy, whole, t.gradient_target(*node.inputs)[0], back=False)
