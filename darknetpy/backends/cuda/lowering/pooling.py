"""Lowering pooling over any windows."""

from collections.abc import Callable

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors
from darknetpy.backends.cuda.plan import NULL
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Node, Op
from darknetpy.graph.ops import AveragePool, MaxPool, PaddedPool, Pair, Pool


def windows_of(x: View, y: View, size: Pair, stride: Pair, padding: Pair, dilation: int = 1) -> tuple[int, ...]:
    """The kernels' struct."""
    return *x.shape[1:], *y.shape[2:], *size, *stride, *padding, dilation


def _pool(t: Tensors, node: Node, op: Pool | PaddedPool, y: View, x: View) -> Backward:
    if isinstance(op, PaddedPool):
        windows, is_average = windows_of(x, y, op.size, op.stride, op.padding), op.average
    else:
        windows = windows_of(x, y, (op.size, op.size), op.stride, (op.padding // 2, op.padding // 2))
        is_average = isinstance(op, AveragePool)
    winners = new_view(*y.shape) if node.output in t.differentiable else NULL
    kernel, extra = ("average_pool", isinstance(op, PaddedPool)) if is_average else ("max_pool", winners)
    t.plan.launch(kernel, y.size, windows, extra, x, y)
    return lambda dy: t.plan.launch(f"{kernel}_backward", x.size, windows, extra, dy, *t.gradient_target(*node.inputs))


LOWERINGS: dict[type[Op], Callable[..., Backward]] = {MaxPool: _pool, AveragePool: _pool, PaddedPool: _pool}
