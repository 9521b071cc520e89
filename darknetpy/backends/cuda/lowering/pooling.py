"""Lower max and average pooling to CUDA kernels."""

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.plan import NULL
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Pair, Pool


def windows_of(x: View, y: View, size: Pair, stride: Pair, padding: Pair, dilation: int = 1) -> tuple[int, ...]:
    """Return the fields of the kernels' Windows struct."""
    return *x.shape[1:], *y.shape[2:], *size, *stride, *padding, dilation


@lowers(Pool)
def _pool(t: Tensors, node: Node, op: Pool, y: View, x: View) -> Backward:
    windows = windows_of(x, y, op.size, op.stride, op.before)
    argmax = new_view(*y.shape) if node.output in t.differentiable else NULL
    kernel, extra = ("average_pool", op.counts_padding) if op.average else ("max_pool", argmax)
    t.plan.launch(kernel, y.size, windows, extra, x, y)
    return lambda dy: t.plan.launch(f"{kernel}_backward", x.size, windows, extra, dy, *t.gradient_target(*node.inputs))
