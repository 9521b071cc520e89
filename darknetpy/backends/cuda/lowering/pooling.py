"""Lower max and average pooling to CUDA kernels."""

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.sweep import CHANNELS, sweep
from darknetpy.backends.cuda.views import View, new_maps
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Pair, Pool


def windows_of(x: View, y: View, size: Pair, stride: Pair, padding: Pair, dilation: int = 1) -> tuple[int, ...]:
    """Return the fields of the kernels' Windows struct."""
    return *x.shape[1:], *y.shape[2:], *size, *stride, *padding, dilation


@lowers(Pool)
def _pool(t: Tensors, node: Node, op: Pool, y: View, x: View) -> Backward:
    windows, argmax = windows_of(x, y, op.size, op.stride, op.before), None
    if op.average:
        t.plan.launch("average_pool", *sweep(y, x, vectors=()), windows, op.counts_padding)
    else:
        argmax = new_maps(y.shape, y.strides[1] == 1) if node.output in t.differentiable else None
        t.plan.launch("max_pool", *sweep(y, x, argmax, vectors=[CHANNELS]), windows)

    def backward(dy: View) -> None:
        dx, accumulate = t.gradient_target(*node.inputs)
        operands = sweep(dx, dy, argmax, vectors=[CHANNELS])
        t.plan.launch("pool_backward", *operands, windows, op.counts_padding, accumulate)

    return backward
