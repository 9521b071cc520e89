"""How tensors and their gradients are laid out on the CPU."""

from collections.abc import Callable
from copy import copy

import numpy as np

from darknetpy.backends.cpu.kernels.depthwise_training import RawOutput
from darknetpy.backends.cpu.kernels.elementwise import Operand, change_layout, multiply_add
from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.types import float32_tensors
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.lowering import BaseTensors
from darknetpy.backends.memory import Address, Buffer, round_up, temporary
from darknetpy.graph.graph import Graph, Registry, Tensor
from darknetpy.jit.kinds import BFLOAT16
from darknetpy.jit.target import LANES

Backward = Callable[[TensorView], None]  # plans a node's backward pass, given dL/dy
LOWERINGS = Registry[Callable[..., Backward]]()
lowers = LOWERINGS.register


def channels(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start, c=count)


def images(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start * x.h * x.w * x.pitch, n=count)


def rows_of(x: TensorView, rows: range) -> TensorView:
    """Return these rows of a view of one image."""
    return x._replace(data=x.data + rows.start * x.w * x.pitch, h=len(rows))


class Tensors(BaseTensors[TensorView]):
    plan: Plan

    def __init__(self, graph: Graph, parameters: Parameters, plan: Plan) -> None:
        super().__init__(graph, np.int64)
        self.parameters, self.plan = parameters, plan
        self.planar_input = Address(Buffer(0))  # the caller's NCHW array
        self.rows: range | None = None  # in a band (`bands.py`), those of the output that is being lowered
        self._input_is_converted = False
        self._exact = {self.owner(tensor) for tensor in float32_tensors(graph)}
        # A tensor that feeds a fused depthwise convolution is never stored, and its reader also sums its gradient.
        self.raw_outputs: dict[Tensor, RawOutput] = {}
        self.gradient_sums: dict[Tensor, Sums] = {}

    def for_band(self, plan: Plan, views: dict[Tensor, TensorView]) -> "Tensors":
        band = copy(self)
        band.plan, band._values = plan, views
        return band

    def owner(self, tensor: Tensor) -> Tensor:
        return self._owner(tensor)[0]

    def is_bfloat16(self, tensor: Tensor) -> bool:
        return self.plan.bfloat16 and self.owner(tensor) not in self._exact

    def new_view(self, tensor: Tensor, like: Tensor | None = None) -> TensorView:
        """Return new memory with the tensor's shape, and with the type of `like` or else its own."""
        c, h, w = tensor.shape
        pitch = round_up(c, LANES) if c > LANES else c
        data = temporary(tensor.batch * h * w * pitch, BFLOAT16 if self.is_bfloat16(like or tensor) else np.float32)
        return TensorView(data, tensor.batch, h, w, c, pitch)

    def _allocate(self, owner: Tensor) -> TensorView:
        return self.new_view(owner)

    def _channels(self, x: TensorView, start: int, count: int) -> TensorView:
        return channels(x, start, count)

    def _clear(self, x: TensorView) -> None:
        self.multiply_add(x, 0.0)

    def whole_view(self, tensor: Tensor) -> TensorView:
        """Return all of the tensor's rows, of which a band may hold only some."""
        return super().value(tensor)

    def value(self, tensor: Tensor, rows: range | None = None) -> TensorView:
        x = self.whole_view(tensor)
        if tensor is self.graph.input and not self._input_is_converted:
            jobs, per_job = self.plan.image_jobs(x, LANES)
            self.plan.launch(change_layout, jobs, x, self.planar_input, False, per_job)
            self._input_is_converted = True
        return rows_of(x, rows or self.rows) if self.rows else x

    def under_windows(self, tensor: Tensor, rows: range, span: int, stride: int, top: int) -> tuple[TensorView, int]:
        """Return the part of the tensor that these rows of windows cover, with the padding that is left above it."""
        if not self.rows:
            return self.value(tensor), top
        first, end = rows.start * stride - top, (rows.stop - 1) * stride - top + span
        return self.value(tensor, range(max(first, 0), min(end, tensor.shape.h))), max(-first, 0)

    def add_gradient(self, tensor: Tensor, a: TensorView, b: TensorView | float = 1.0) -> None:
        if tensor in self.differentiable:
            dx, accumulate = self.gradient_target(tensor)
            self.multiply_add(dx, a, b, dx if accumulate else 0.0)

    def multiply_add(
        self, y: TensorView, a: TensorView | float, b: TensorView | float = 1.0, addend: TensorView | float = 0.0
    ) -> None:
        """Plan y = a * b + addend. An operand with one pixel per image is broadcast."""
        views = [x for x in (y, a, b, addend) if isinstance(x, TensorView)]
        # With few channels, treat each dense row as one pixel, so that SIMD vectors are full.
        by_rows = y.c < LANES and all(x[1:] == y[1:] and x.pitch == x.c for x in views)
        if by_rows:
            y = y._replace(w=1, c=y.w * y.c, pitch=y.w * y.c)

        def operand(x: TensorView | float) -> Operand:
            if not isinstance(x, TensorView):
                return Operand(self.plan.constant(x, y.c), 0, 0)
            return Operand(x.data, x.h * x.w * x.pitch, y.pitch if by_rows else x.pitch if x.h * x.w > 1 else 0)

        jobs, per_job = self.plan.image_jobs(y)
        self.plan.launch(multiply_add, jobs, operand(a), operand(b), operand(addend), y, per_job)
