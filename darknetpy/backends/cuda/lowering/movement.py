"""Lower the operations that only move, repeat or sum values. Each is a copy between strided views."""

from itertools import accumulate, compress

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.views import View
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Node, Op


def _copy_views(op: Op, x: View, y: View) -> tuple[View, View]:
    """Return views of x and y (or of their gradients) between which the operation is a broadcasting copy."""
    match op:
        case ops.Slice():
            return x.part(op.axis, op.start, op.count), y
        case ops.Permute():
            moved = x.reshaped(x.shape[0], *op.view).transposed(0, *(axis + 1 for axis in op.axes))
            return moved, y.reshaped(*moved.shape)
        case ops.Upsample():
            return x.split(3, 1).split(2, 1), y.split(3, op.stride).split(2, op.stride)
        case ops.BlockSum():
            return x.split(3, op.stride).split(2, op.stride), y.split(3, 1).split(2, 1)
        case ops.Reshape():
            return x.reshaped(*y.shape), y
    return x, y


@lowers(Detach, ops.Slice, ops.Permute, ops.Upsample, ops.BlockSum, ops.Reshape, ops.GlobalAverage)
def _copy(t: Tensors, node: Node, op: Op, y: View, x: View) -> Backward:
    """An axis that the forward pass broadcasts is summed in the backward pass, and the other way round."""
    scale = y.size / x.size if isinstance(op, ops.GlobalAverage) else getattr(op, "scale", 1.0)
    source, target = _copy_views(op, x, y)
    if target.data == source.data:  # A slice that is a view shares its gradient too.
        return lambda dy: None
    t.plan.combine(target, source, scale=scale)
    return lambda dy: t.add_gradient(
        node.inputs[0], _copy_views(op, x, dy)[1], scale=scale, view_of=lambda dx: _copy_views(op, dx, y)[0]
    )


@lowers(ops.Concat)
def _concat(t: Tensors, node: Node, op: ops.Concat, y: View, *parts: View) -> Backward:
    lengths = [part.shape[op.axis] for part in parts]

    def split(whole: View) -> list[View]:
        return [whole.part(op.axis, end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]

    is_copied = [target.data != part.data for target, part in zip(split(y), parts, strict=True)]
    for target, part in compress(zip(split(y), parts, strict=True), is_copied):
        t.plan.combine(target, part)
    return lambda dy: t.add_gradients(compress(zip(node.inputs, split(dy), strict=True), is_copied))


@lowers(ops.Constant)
def _constant(t: Tensors, node: Node, op: Op, y: View, x: View) -> Backward:
    shape = (1, *y.shape[1:])
    t.plan.combine(y, t.parameters.view(node.params[0]).reshaped(*shape) if node.params else None)

    def backward(dy: View) -> None:
        for param in node.params:
            t.add_param_gradient(param, shape, dy)

    return backward
