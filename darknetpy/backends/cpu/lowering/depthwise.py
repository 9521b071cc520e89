"""Plan the training of a 3x3 depthwise convolution between batch norms (`kernels/depthwise_training.py`)."""

from darknetpy.backends.cpu.kernels.depthwise_training import (
    RING_ROWS,
    Bands,
    RawOutput,
    depthwise_backward,
    depthwise_forward,
)
from darknetpy.backends.cpu.kernels.normalization import MOMENT_ROWS, Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.epilogue import add_partial_gradients, new_sums
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Convolution
from darknetpy.jit.target import LANES, TARGET

# A band's output stays in the cache until its moments are taken. The backward pass has no such limit.
_FORWARD_FLOATS, _BACKWARD_FLOATS = TARGET.fitted(48 << 10), TARGET.fitted(160 << 10)
_MIN_ROWS = 4  # Neighbouring bands both compute the rows at their border.


def _bands(plan: Plan, rows: TensorView, width: int, floats: int) -> Bands:
    channels = round_up(rows.c, LANES)
    per_image, height = plan.partition(rows.h, max(floats // (rows.w * channels), _MIN_ROWS), rows.n)
    return Bands(height, per_image, channels, width + 2)


def _ring_floats(bands: Bands) -> int:
    return RING_ROWS * bands.width * bands.channels


class DepthwiseLowering:
    def __init__(self, tensors: Tensors, node: Node, x: RawOutput) -> None:
        assert isinstance(node.op, Convolution)
        self.tensors, self.plan, self.node, self.x = tensors, tensors.plan, node, x
        self.operands = x, tensors.parameters.packed(node.params[0]), node.op.stride[0]

    def forward(self, z: TensorView) -> Sums:
        """Plan z, and return its moments."""
        bands = _bands(self.plan, z, self.x.z.w, _FORWARD_FLOATS)
        moments = new_sums(z.n * bands.per_image, z.c, MOMENT_ROWS)
        scratch = _ring_floats(bands)
        self.plan.launch(depthwise_forward, moments.parts, *self.operands, z, moments, bands, scratch=scratch)
        return moments

    def backward(self, y: RawOutput, dy: TensorView) -> Sums:
        """Plan both gradients, and return the sums that the batch norm before this layer needs."""
        dx, _ = self.tensors.gradient_target(*self.node.inputs)  # This layer is its only reader.
        gradient = self.tensors.parameters.packed(self.node.params[0], "gradients")
        bands = _bands(self.plan, dx, dx.w, _BACKWARD_FLOATS)
        sums = new_sums(dx.n * bands.per_image, dx.c)
        parts = temporary(sums.parts * len(gradient))
        arguments = *self.operands, y, dy, dx, parts, sums, bands
        self.plan.launch(depthwise_backward, sums.parts, *arguments, scratch=_ring_floats(bands))
        add_partial_gradients(self.plan, gradient, parts, sums.parts)
        return sums
