"""Lower elementwise arithmetic, dropout and the heads' activations."""

from itertools import accumulate

import numpy as np

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.sweep import sweep
from darknetpy.backends.cuda.views import View
from darknetpy.graph import ops
from darknetpy.graph.graph import Node, Op


@lowers(ops.Multiply)
def _multiply(t: Tensors, node: Node, op: Op, y: View, a: View, b: View) -> Backward:
    t.plan.combine(y, a, b)

    def backward(dy: View) -> None:
        t.add_gradient(node.inputs[0], dy, b)
        t.add_gradient(node.inputs[1], dy, a)

    return backward


@lowers(ops.Affine)
def _affine(t: Tensors, node: Node, op: ops.Affine, y: View, x: View) -> Backward:
    t.plan.combine(y, x, None, op.scale, op.shift)
    return lambda dy: t.add_gradient(node.inputs[0], dy, scale=op.scale)


@lowers(ops.Overlay)
def _overlay(t: Tensors, node: Node, op: ops.Overlay, y: View, x: View, source: View) -> Backward:
    def overlap(own: View) -> View:
        step, sides = max(own.shape[3] // min(x.shape[3], source.shape[3]), 1), np.minimum(x.shape, source.shape)
        for axis in (1, 2, 3):
            own = own.part(axis, 0, int(sides[axis]), step if axis > 1 else 1)
        return own

    t.plan.combine(y, x)
    t.plan.combine(overlap(y), overlap(x), scale=op.alpha)
    t.plan.combine(overlap(y), overlap(source), scale=op.beta, accumulate=True)

    def backward(dy: View) -> None:
        t.add_gradient(node.inputs[0], dy)
        t.add_gradient(node.inputs[0], overlap(dy), scale=op.alpha - 1, view_of=overlap)
        t.add_gradient(node.inputs[1], overlap(dy), scale=op.beta, view_of=overlap)

    return backward


@lowers(ops.PadAndScale)
def _pad_and_scale(t: Tensors, node: Node, op: ops.PadAndScale, y: View, x: View) -> Backward:
    def inside(padded: View) -> View:
        return padded.part(2, op.padding, x.shape[2]).part(3, op.padding, x.shape[3])

    scales, shifts = (t.plan.constant(values).reshaped(1, -1, 1, 1) for values in (op.scale, op.shift))
    t.plan.combine(y, shifts)
    t.plan.combine(inside(y), x, scales, accumulate=True)
    return lambda dy: t.add_gradient(node.inputs[0], inside(dy), scales)


@lowers(ops.Dropout)
def _dropout(t: Tensors, node: Node, op: ops.Dropout, y: View, x: View) -> Backward:
    mask = t.seeds, op.salt % 2**32, int(op.probability * 2**32), 1 / (1 - op.probability)

    def apply(source: View, target: View, accumulate: bool) -> None:
        t.plan.launch("dropout", *sweep(source, target, vectors=()), mask, accumulate)

    apply(x, y, False)
    return lambda dy: apply(dy, *t.gradient_target(*node.inputs))


@lowers(ops.HeadActivation)
def _head_activation(t: Tensors, node: Node, op: ops.HeadActivation, y: View, x: View) -> Backward:
    settings = t.plan.constant(list(zip(op.logistic, op.scale, op.shift, strict=True)))
    t.plan.launch("head_activation", *sweep(x, y, vectors=()), settings)
    return lambda dy: t.add_gradient(node.inputs[0], dy)


@lowers(ops.Softmax)
def _softmax(t: Tensors, node: Node, op: ops.Softmax, y: View, x: View) -> Backward:
    blocks = y.reshaped(y.shape[0] * op.blocks, -1, op.positions)
    edges = t.plan.constant(np.array(list(accumulate(op.sizes, initial=op.start)), np.int32))
    t.plan.combine(y, x.reshaped(*y.shape))
    threads = blocks.shape[0] * len(op.sizes) * op.positions
    t.plan.launch("softmax", threads, edges, len(op.sizes), *blocks.shape[1:], op.temperature, y)
    return lambda dy: t.add_gradient(node.inputs[0], dy.reshaped(*x.shape))
