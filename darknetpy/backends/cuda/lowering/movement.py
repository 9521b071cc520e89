"""Lowering the operations that only move, repeat or add up values. Each is a copy between two views."""

from collections.abc import Callable
from itertools import accumulate

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors
from darknetpy.backends.cuda.views import View
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Node, Op

Seeing = Callable[[View], View]


def _as_it_is(view: View) -> View:
    return view


def _copy(t: Tensors, node: Node, x_as: Seeing = _as_it_is, y_as: Seeing = _as_it_is, scale: float = 1.0) -> Backward:
    """What is repeated on the way there is summed on the way back, and the reverse."""
    t.plan.combine(y_as(t.value(node.output)), x_as(t.value(node.inputs[0])), scale=scale)
    return lambda dy: t.add_gradient(node.inputs[0], y_as(dy), scale=scale, seen_as=x_as)


def _blocks(side: int) -> Seeing:
    return lambda view: view.split(3, side).split(2, side)


def _concat(t: Tensors, node: Node, op: ops.Concat, y: View, *parts: View) -> Backward:
    lengths = [part.shape[op.axis] for part in parts]

    def split(whole: View) -> list[View]:
        return [whole.part(op.axis, end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]

    for target, part in zip(split(y), parts, strict=True):
        t.plan.combine(target, part)
    return lambda dy: t.add_gradients(zip(node.inputs, split(dy), strict=True))


def _slice(t: Tensors, node: Node, op: ops.Slice, y: View, x: View) -> Backward:
    return _copy(t, node, lambda view: view.part(op.axis, op.start, op.count))


def _reshape(t: Tensors, node: Node, op: Op, y: View, x: View) -> Backward:
    return _copy(t, node, lambda view: view.reshaped(*y.shape))


def _permute(t: Tensors, node: Node, op: ops.Permute, y: View, x: View) -> Backward:
    def moved(view: View) -> View:
        return view.reshaped(x.shape[0], *op.view).transposed(0, *(axis + 1 for axis in op.axes))

    return _copy(t, node, moved, lambda view: view.reshaped(*moved(x).shape))


def _upsample(t: Tensors, node: Node, op: ops.Upsample, y: View, x: View) -> Backward:
    return _copy(t, node, _blocks(1), _blocks(op.stride), op.scale)


def _block_sum(t: Tensors, node: Node, op: ops.BlockSum, y: View, x: View) -> Backward:
    return _copy(t, node, _blocks(op.stride), _blocks(1), op.scale)


def _global_average(t: Tensors, node: Node, op: Op, y: View, x: View) -> Backward:
    return _copy(t, node, scale=y.size / x.size)


def _constant(t: Tensors, node: Node, op: Op, y: View, x: View) -> Backward:
    shape = (1, *y.shape[1:])
    t.plan.combine(y, t.parameters.view(node.params[0]).reshaped(*shape) if node.params else None)

    def backward(dy: View) -> None:
        for param in node.params:
            t.add_param_gradient(param, shape, dy)

    return backward


LOWERINGS: dict[type[Op], Callable[..., Backward]] = {
    ops.Concat: _concat,
    ops.Slice: _slice,
    Detach: _reshape,
    ops.Reshape: _reshape,
    ops.Permute: _permute,
    ops.Upsample: _upsample,
    ops.BlockSum: _block_sum,
    ops.GlobalAverage: _global_average,
    ops.Constant: _constant,
}
