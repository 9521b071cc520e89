"""Where each tensor and its gradient are stored on the CPU.

Channel slices and concatenations usually need no copy. A slice is a view of its input, and the inputs of a
concatenation are views of its output, so their producers write straight into it. The tensor that holds the memory
is called the owner.
"""

from collections.abc import Callable

import numpy as np

from darknetpy.backends.cpu.kernels.depthwise_training import RawOutput
from darknetpy.backends.cpu.kernels.elementwise import Operand, change_layout, multiply_add
from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.lowering import BaseTensors
from darknetpy.backends.memory import Address, Buffer, round_up, temporary
from darknetpy.graph.graph import Graph, Registry, Tensor
from darknetpy.graph.ops import Concat, Slice
from darknetpy.jit.target import LANES

Backward = Callable[[TensorView], None]  # plans a node's backward pass, given dL/dy
LOWERINGS = Registry[Callable[..., Backward]]()
lowers = LOWERINGS.register


def new_view(tensor: Tensor) -> TensorView:
    c, h, w = tensor.shape
    pitch = round_up(c, LANES) if c > LANES else c
    return TensorView(temporary(tensor.batch * h * w * pitch), tensor.batch, h, w, c, pitch)


def channels(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start, c=count)


def images(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start * x.h * x.w * x.pitch, n=count)


class Tensors(BaseTensors[TensorView]):
    plan: Plan

    def __init__(self, graph: Graph, parameters: Parameters, plan: Plan) -> None:
        super().__init__(graph, np.int64)
        self.parameters, self.plan = parameters, plan
        self.planar_input = Address(Buffer(0))  # the caller's NCHW array
        self._input_is_converted = False
        self._inside: dict[Tensor, tuple[Tensor, int]] = {}  # a view's parent, and its first channel there
        self._values: dict[Tensor, TensorView] = {}
        self._gradients: dict[Tensor, TensorView] = {}
        self._written: dict[Tensor, np.ndarray] = {}  # which channels of a gradient have been written
        # A tensor that feeds a fused depthwise convolution is never stored, and its reader also sums its gradient.
        self.raw_outputs: dict[Tensor, RawOutput] = {}
        self.gradient_sums: dict[Tensor, Sums] = {}
        self._find_views()

    def _find_views(self) -> None:
        for node in self.graph.nodes:
            if isinstance(node.op, Slice) and node.op.axis == 1:
                self._inside[node.output] = node.inputs[0], node.op.start
            elif node.op == Concat(axis=1):
                start = 0
                for part in node.inputs:
                    owner, _ = self._owner(part)
                    if owner.shape == part.shape and owner is not node.output:
                        self._inside[owner] = node.output, start
                    start += part.shape.c

    def _owner(self, tensor: Tensor) -> tuple[Tensor, int]:
        start = 0
        while tensor in self._inside:
            tensor, offset = self._inside[tensor]
            start += offset
        return tensor, start

    def _view(self, views: dict[Tensor, TensorView], tensor: Tensor) -> TensorView:
        owner, start = self._owner(tensor)
        if owner not in views:
            views[owner] = new_view(owner)
        return channels(views[owner], start, tensor.shape.c)

    def value(self, tensor: Tensor) -> TensorView:
        x = self._view(self._values, tensor)
        if tensor is self.graph.input and not self._input_is_converted:
            jobs, per_job = self.plan.image_jobs(x, LANES)
            self.plan.launch(change_layout, jobs, x, self.planar_input, False, per_job)
            self._input_is_converted = True
        return x

    def gradient(self, tensor: Tensor) -> TensorView:
        dx, written = self._view(self._gradients, tensor), self._written_channels(tensor)
        edges = np.flatnonzero(np.diff(written, prepend=True, append=True)).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            self.multiply_add(channels(dx, start, end - start), 0.0)
        written[:] = True
        return dx

    def gradient_target(self, tensor: Tensor) -> tuple[TensorView, bool]:
        written = self._written_channels(tensor)
        if written.any():
            return self.gradient(tensor), True
        written[:] = True
        return self._view(self._gradients, tensor), False

    def _written_channels(self, tensor: Tensor) -> np.ndarray:
        owner, start = self._owner(tensor)
        return self._written.setdefault(owner, np.zeros(owner.shape.c, bool))[start : start + tensor.shape.c]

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
