"""Lower attention."""

from darknetpy.backends.cpu.kernels.attention import ROWS, Heads, attend, attend_backward
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.tensors import Backward, Tensors
from darknetpy.backends.memory import round_up
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Attention
from darknetpy.jit.target import LANES

_BACKWARD_BLOCK = 32


def lower_attention(t: Tensors, node: Node, op: Attention, y: TensorView, x: TensorView) -> Backward:
    pixels, groups = x.h * x.w // op.areas, x.n * op.areas * op.heads
    heads = Heads(op.heads, op.key_size, y.c // op.heads, pixels, round_up(pixels, 2 * LANES), op.key_size**-0.5)
    parts, per_job = t.plan.partition(pixels, pixels + ROWS, groups, ROWS)
    scratch = (op.key_size + ROWS) * heads.padded + LANES
    t.plan.launch(attend, groups * parts, x, heads, y, parts, per_job, scratch=scratch)

    def backward(dy: TensorView) -> None:
        scratch = (op.key_size + heads.value_size + 2 * _BACKWARD_BLOCK) * heads.padded + LANES
        dx = t.gradient(*node.inputs)
        t.plan.launch(attend_backward, groups, x, heads, dy, dx, _BACKWARD_BLOCK, scratch=scratch)

    return backward
