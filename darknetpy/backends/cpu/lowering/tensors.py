"""Where each tensor and its gradient live. Routes are views: a concatenation's inputs are written straight into it."""

import numpy as np

from darknetpy.backends.cpu.kernels.elementwise import Operand, change_layout, multiply_add
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import PassData, Plan
from darknetpy.backends.memory import Address, Buffer, round_up, temporary
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.graph.ops import ChannelSlice, Concat
from darknetpy.jit.target import LANES


def new_view(tensor: Tensor) -> TensorView:
    c, h, w = tensor.shape
    pitch = round_up(c, LANES) if c > LANES else c
    return TensorView(temporary(tensor.batch * h * w * pitch), tensor.batch, h, w, c, pitch)


def channels(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start, c=count)


def images(x: TensorView, start: int, count: int) -> TensorView:
    return x._replace(data=x.data + start * x.h * x.w * x.pitch, n=count)


class Tensors:
    """The state of one lowering."""

    def __init__(self, graph: Graph, parameters: Parameters, plan: Plan) -> None:
        self.graph, self.parameters, self.plan = graph, parameters, plan
        self.differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
        self.exchange = PassData(np.zeros(graph.input.batch, np.int64))
        self.planar_input = Address(Buffer(0))  # the caller's own array
        self._input_is_converted = False
        self._inside: dict[Tensor, tuple[Tensor, int]] = {}
        self._values: dict[Tensor, TensorView] = {}
        self._gradients: dict[Tensor, TensorView] = {}
        self._written: dict[Tensor, np.ndarray] = {}  # which channels of a gradient hold something yet
        self._find_views()

    def _find_views(self) -> None:
        for node in self.graph.nodes:
            if isinstance(node.op, ChannelSlice):
                self._inside[node.output] = node.inputs[0], node.op.start
            elif isinstance(node.op, Concat):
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

    def _map(self, maps: dict[Tensor, TensorView], tensor: Tensor) -> TensorView:
        owner, start = self._owner(tensor)
        if owner not in maps:
            maps[owner] = new_view(owner)
        return channels(maps[owner], start, tensor.shape.c)

    def value(self, tensor: Tensor) -> TensorView:
        x = self._map(self._values, tensor)
        if tensor is self.graph.input and not self._input_is_converted:
            jobs, per_job = self.plan.image_jobs(x, LANES)
            self.plan.launch(change_layout, jobs, x, self.planar_input, False, per_job)
            self._input_is_converted = True
        return x

    def gradient(self, tensor: Tensor) -> TensorView:
        """The gradient for reading: channels that nobody has written are cleared first."""
        dx, written = self._map(self._gradients, tensor), self._written_channels(tensor)
        edges = np.flatnonzero(np.diff(written, prepend=True, append=True)).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            self.multiply_add(channels(dx, start, end - start), 0.0)
        written[:] = True
        return dx

    def gradient_target(self, tensor: Tensor) -> tuple[TensorView, bool]:
        """The gradient for writing, and whether to add to it. The first writer overwrites, which saves clearing."""
        written = self._written_channels(tensor)
        if written.any():
            return self.gradient(tensor), True
        written[:] = True
        return self._map(self._gradients, tensor), False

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
        """y = a * b + addend. A map of one pixel per image is repeated."""
        maps = [x for x in (y, a, b, addend) if isinstance(x, TensorView)]
        by_rows = y.c < LANES and all(x[1:] == y[1:] and x.pitch == x.c for x in maps)  # so that vectors are full
        if by_rows:
            y = y._replace(w=1, c=y.w * y.c, pitch=y.w * y.c)

        def operand(x: TensorView | float) -> Operand:
            if not isinstance(x, TensorView):
                return Operand(self.plan.constant(x, y.c), 0, 0)
            return Operand(x.data, x.h * x.w * x.pitch, y.pitch if by_rows else x.pitch if x.h * x.w > 1 else 0)

        jobs, per_job = self.plan.image_jobs(y)
        self.plan.launch(multiply_add, jobs, operand(a), operand(b), operand(addend), y, per_job)
