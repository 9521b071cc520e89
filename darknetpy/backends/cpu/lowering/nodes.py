"""Lower the operations that are not fused. Each function plans the forward pass and returns the backward planner."""

import numpy as np

from darknetpy.backends.cpu.kernels import elementwise, pooling
from darknetpy.backends.cpu.kernels.pooling import Window
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.attention import lower_attention
from darknetpy.backends.cpu.lowering.fallback import numpy_fallback
from darknetpy.backends.cpu.lowering.pooling import sum_blocks  # also registers the pooling operations
from darknetpy.backends.cpu.lowering.prelu import lower_prelu
from darknetpy.backends.cpu.lowering.rewrite import Patches, Unflatten
from darknetpy.backends.cpu.lowering.tensors import LOWERINGS, Backward, Tensors, channels, images, lowers
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Node, Op

lowers(ops.PRelu, ops.LeakyRelu)(lower_prelu)
lowers(ops.Attention)(lower_attention)


def lower_node(t: Tensors, node: Node) -> Backward:
    if isinstance(node.op, ops.PadAndScale) and node.inputs[0] is t.graph.input and not t.graph.input_gradient:
        return _pad_and_scale(t, node.op, t.value(node.output))
    return t.lower_node(node, LOWERINGS, numpy_fallback)


def _pad_and_scale(t: Tensors, op: ops.PadAndScale, y: TensorView) -> Backward:
    scale, shift = (t.plan.floats(np.broadcast_to(values, y.c)) for values in (op.scale, op.shift))
    jobs, rows = t.plan.partition(y.n * y.h, y.n * y.h // t.plan.pixel_jobs(y)[0])
    t.plan.launch(elementwise.pad_and_scale, jobs, t.planar_input, op.padding, scale, shift, y, rows)
    return lambda dy: None


@lowers(ops.Concat)
def _concat(t: Tensors, node: Node, op: ops.Concat, y: TensorView, *parts: TensorView) -> Backward:
    if op.axis > 1:
        return numpy_fallback(t, node, op, y, *parts)
    part_of, copied, start = channels if op.axis else images, [], 0
    for x, part in zip(node.inputs, parts, strict=True):
        count = x.nchw[op.axis]
        if part.data != (target := part_of(y, start, count)).data:  # else it is already a view of the output
            t.multiply_add(target, part)
            copied.append((x, start, count))
        start += count
    return lambda dy: t.add_gradients((x, part_of(dy, start, count)) for x, start, count in copied)


@lowers(ops.Slice)
def _slice(t: Tensors, node: Node, op: ops.Slice, y: TensorView, x: TensorView) -> Backward:
    if op.axis == 1:
        return lambda dy: None  # a channel slice is a view, and so is its gradient
    t.multiply_add(y, images(x, op.start, op.count))

    def backward(dy: TensorView) -> None:
        dx = images(t.gradient(*node.inputs), op.start, op.count)
        t.multiply_add(dx, dy, addend=dx)

    return backward


@lowers(ops.Add)
def _add(t: Tensors, node: Node, op: Op, y: TensorView, a: TensorView, b: TensorView) -> Backward:
    t.multiply_add(y, a, addend=b)
    return lambda dy: t.add_gradients((x, dy) for x in node.inputs)


@lowers(ops.Multiply)
def _multiply(t: Tensors, node: Node, op: Op, y: TensorView, a: TensorView, b: TensorView) -> Backward:
    if b.c != a.c:
        return numpy_fallback(t, node, op, y, a, b)
    t.multiply_add(y, a, b)

    def backward(dy: TensorView) -> None:
        t.add_gradient(node.inputs[0], dy, b)
        if (b.h, b.w) == (a.h, a.w):
            t.add_gradient(node.inputs[1], dy, a)
        elif node.inputs[1] in t.differentiable:
            sum_blocks(t, dy, 1.0, *t.gradient_target(node.inputs[1]), factor=a)

    return backward


@lowers(ops.Affine)
def _affine(t: Tensors, node: Node, op: ops.Affine, y: TensorView, x: TensorView) -> Backward:
    t.multiply_add(y, x, op.scale, op.shift)
    return lambda dy: t.add_gradient(node.inputs[0], dy, op.scale)


@lowers(Detach)
def _detach(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    t.multiply_add(y, x)
    return lambda dy: None


@lowers(ops.Dropout)
def _dropout(t: Tensors, node: Node, op: ops.Dropout, y: TensorView, x: TensorView) -> Backward:
    jobs, per_job = t.plan.image_jobs(y)
    mask = t.pass_data.seeds, op.salt, int(op.probability * 2**32), 1 / (1 - op.probability)
    t.plan.launch(elementwise.dropout, jobs, x, *mask, y, False, per_job)
    return lambda dy: t.plan.launch(elementwise.dropout, jobs, dy, *mask, *t.gradient_target(*node.inputs), per_job)


@lowers(ops.HeadActivation)
def _head_activation(t: Tensors, node: Node, op: ops.HeadActivation, y: TensorView, x: TensorView) -> Backward:
    jobs, per_job = t.plan.pixel_jobs(y)
    settings = map(t.plan.floats, (op.logistic, op.scale, op.shift))
    t.plan.launch(elementwise.head_activation, jobs, x, *settings, y, per_job)
    return lambda dy: t.add_gradient(node.inputs[0], dy)


def _move_patches(t: Tensors, x: TensorView, op: Patches, flat: TensorView, back: bool) -> None:
    t.plan.launch(pooling.move_patches, x.n, x, op.window, op.rows, op.columns, flat, back)


@lowers(Patches)
def _patches(t: Tensors, node: Node, op: Patches, y: TensorView, x: TensorView) -> Backward:
    _move_patches(t, x, op, y, back=False)
    return lambda dy: _move_patches(t, t.gradient(*node.inputs), op, dy, back=True)


@lowers(Unflatten)
def _unflatten(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Backward:
    whole = Patches(Window(y.h, y.w, 1, 1, 0, 0), 1, 1)
    t.multiply_add(y, 0.0)
    _move_patches(t, y, whole, x, back=True)
    # Nothing else reads the flat tensor, so this is its gradient's only writer.
    return lambda dy: _move_patches(t, dy, whole, t.gradient_target(*node.inputs)[0], back=False)
