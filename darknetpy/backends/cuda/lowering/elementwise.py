"""Lowering sums, elementwise products, dropout and the heads' outputs."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors
from darknetpy.backends.cuda.views import View
from darknetpy.graph import ops
from darknetpy.graph.graph import Node, Op


def _add(t: Tensors, node: Node, op: Op, y: View, a: View, b: View) -> Backward:
    t.plan.launch("add", y.size, a, b, y)
    return lambda dy: t.add_gradients((x, dy) for x in node.inputs)


def _multiply(t: Tensors, node: Node, op: Op, y: View, a: View, b: View) -> Backward:
    t.plan.combine(y, a, b)

    def backward(dy: View) -> None:
        t.add_gradient(node.inputs[0], dy, b)
        t.add_gradient(node.inputs[1], dy, a)

    return backward


def _affine(t: Tensors, node: Node, op: ops.Affine, y: View, x: View) -> Backward:
    t.plan.combine(y, x, None, op.scale, op.shift)
    return lambda dy: t.add_gradient(node.inputs[0], dy, scale=op.scale)


def _overlay(t: Tensors, node: Node, op: ops.Overlay, y: View, x: View, source: View) -> Backward:
    def meeting(own: View) -> View:
        step, sides = max(own.shape[3] // min(x.shape[3], source.shape[3]), 1), np.minimum(x.shape, source.shape)
        for axis in (1, 2, 3):
            own = own.part(axis, 0, int(sides[axis]), step if axis > 1 else 1)
        return own

    t.plan.combine(y, x)
    t.plan.combine(meeting(y), meeting(x), scale=op.alpha)
    t.plan.combine(meeting(y), meeting(source), scale=op.beta, accumulate=True)

    def backward(dy: View) -> None:
        t.add_gradient(node.inputs[0], dy)
        t.add_gradient(node.inputs[0], meeting(dy), scale=op.alpha - 1, seen_as=meeting)
        t.add_gradient(node.inputs[1], meeting(dy), scale=op.beta, seen_as=meeting)

    return backward


def _pad_and_scale(t: Tensors, node: Node, op: ops.PadAndScale, y: View, x: View) -> Backward:
    def inside(padded: View) -> View:
        return padded.part(2, op.padding, x.shape[2]).part(3, op.padding, x.shape[3])

    scales, shifts = (t.plan.constant(values).reshaped(1, -1, 1, 1) for values in (op.scale, op.shift))
    t.plan.combine(y, shifts)
    t.plan.combine(inside(y), x, scales, accumulate=True)
    return lambda dy: t.add_gradient(node.inputs[0], inside(dy), scales)


def _dropout(t: Tensors, node: Node, op: ops.Dropout, y: View, x: View) -> Backward:
    _, channels, height, width = x.shape
    mask = t.seeds, op.salt % 2**32, int(op.probability * 2**32), 1 / (1 - op.probability), channels, height * width
    t.plan.launch("drop", y.size, mask, x, y, False)
    return lambda dy: t.plan.launch("drop", y.size, mask, dy, *t.gradient_target(*node.inputs))


def _squash(t: Tensors, node: Node, op: ops.HeadActivation, y: View, x: View) -> Backward:
    settings = t.plan.constant(list(zip(op.logistic, op.scale, op.shift, strict=True)))
    t.plan.launch("squash", y.size, settings, x.shape[1], x.strides[1], x, y)
    return lambda dy: t.add_gradient(node.inputs[0], dy)


def _softmax(t: Tensors, node: Node, op: ops.Softmax, y: View, x: View) -> Backward:
    blocks = y.reshaped(y.shape[0] * op.blocks, -1, op.positions)
    edges = t.plan.constant(np.array(list(accumulate(op.sizes, initial=op.start)), np.int32))
    t.plan.combine(y, x.reshaped(*y.shape))
    threads = blocks.shape[0] * len(op.sizes) * op.positions
    t.plan.launch("softmax", threads, edges, len(op.sizes), *blocks.shape[1:], op.temperature, y)
    return lambda dy: t.add_gradient(node.inputs[0], dy.reshaped(*x.shape))


LOWERINGS: dict[type[Op], Callable[..., Backward]] = {
    ops.Add: _add,
    ops.Multiply: _multiply,
    ops.Affine: _affine,
    ops.Overlay: _overlay,
    ops.PadAndScale: _pad_and_scale,
    ops.Dropout: _dropout,
    ops.HeadActivation: _squash,
    ops.Softmax: _softmax,
}
