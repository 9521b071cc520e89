"""Where each tensor and its gradient live."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.transfers import Uploader
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Graph, Param, Tensor

Backward = Callable[[View], None]  # plans a node's backward pass, given dL/dy


@dataclass
class Exchange:
    """What a caller gives to a pass, and gets from it."""

    seeds: np.ndarray
    x: np.ndarray = field(init=False)
    output_gradients: Mapping[Tensor, np.ndarray] = field(default_factory=dict)
    input_gradient: np.ndarray | None = None


class Tensors:
    """The state of one lowering."""

    def __init__(self, graph: Graph, parameters: Parameters, uploader: Uploader) -> None:
        self.graph, self.parameters, self.uploader, self.plan = graph, parameters, uploader, Plan(parameters.gpu)
        self.differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
        self.exchange = Exchange(np.zeros(graph.input.batch, np.uint32))
        self._values: dict[Tensor, View] = {}
        self._gradients: dict[Tensor, View] = {}

    @cached_property
    def seeds(self) -> View:
        seeds = new_view(self.graph.input.batch)
        self.plan.call(self.uploader.upload, seeds, self.exchange.seeds.view(np.float32))
        return seeds

    def value(self, tensor: Tensor) -> View:
        return self._values.setdefault(tensor, new_view(tensor.batch, *tensor.shape))

    def gradient_target(self, tensor: Tensor) -> tuple[View, bool]:
        """The gradient for writing, and whether to add to it. The first writer overwrites, which saves clearing."""
        is_written = tensor in self._gradients
        return self._gradients.setdefault(tensor, new_view(tensor.batch, *tensor.shape)), is_written

    def gradient(self, tensor: Tensor) -> View:
        """The gradient so far, which is zeros if nobody has written it."""
        dx, is_written = self.gradient_target(tensor)
        if not is_written:
            self.plan.combine(dx)
        return dx

    def add_gradient(
        self,
        tensor: Tensor,
        a: View,
        b: View | None = None,
        scale: float = 1.0,
        seen_as: Callable[[View], View] = lambda dx: dx,
    ) -> None:
        """`seen_as` gives the view of the gradient that this adds to, which may be a part of it."""
        if tensor not in self.differentiable:
            return
        is_whole = seen_as(self.value(tensor)).size == self.value(tensor).size
        dx, accumulate = self.gradient_target(tensor) if is_whole else (self.gradient(tensor), True)
        self.plan.combine(seen_as(dx), a, b, scale, accumulate=accumulate)

    def add_param_gradient(self, param: Param, shape: tuple[int, ...], a: View, b: View | None = None) -> None:
        if param.trainable:
            self.plan.combine(self.parameters.view(param, "gradients").reshaped(*shape), a, b, accumulate=True)
