"""Lowering the operations that only move, repeat or add up values. Each is a copy between two views."""

from collections.abc import Callable
from functools import partial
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


def _join(t: Tensors, node: Node, op: Op, y: View, *parts: View) -> Backward:
    axis = op.axis if isinstance(op, ops.AxisConcat) else 0 if isinstance(op, ops.BatchConcat) else 1
    sides = [part.shape[axis] for part in parts]
    places = list(zip(accumulate(sides, initial=0), sides, strict=False))
    for part, place in zip(parts, places, strict=True):
        t.plan.combine(y.part(axis, *place), part)

    def backward(dy: View) -> None:
        for tensor, place in zip(node.inputs, places, strict=True):
            t.add_gradient(tensor, dy.part(axis, *place))

    return backward


def _slice(t: Tensors, node: Node, op: ops.ChannelSlice | ops.BatchSlice, y: View, x: View) -> Backward:
    axis = 0 if isinstance(op, ops.BatchSlice) else 1
    return _copy(t, node, partial(View.part, axis=axis, start=op.start, count=op.count))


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
    ops.Concat: _join,
    ops.BatchConcat: _join,
    ops.AxisConcat: _join,
    ops.ChannelSlice: _slice,
    ops.BatchSlice: _slice,
    Detach: _reshape,
    ops.Reshape: _reshape,
    ops.Permute: _permute,
    ops.Upsample: _upsample,
    ops.BlockSum: _block_sum,
    ops.GlobalAverage: _global_average,
    ops.Constant: _constant,
}
