"""Where each tensor and its gradient are stored on the GPU."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.transfers import Uploader
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.backends.lowering import BaseTensors
from darknetpy.graph.graph import Graph, Param, Registry, Tensor

Backward = Callable[[View], None]  # plans a node's backward pass, given dL/dy
LOWERINGS = Registry[Callable[..., Backward]]()
lowers = LOWERINGS.register


class Tensors(BaseTensors[View]):
    plan: Plan

    def __init__(self, graph: Graph, parameters: Parameters, uploader: Uploader) -> None:
        super().__init__(graph, np.uint32)
        self.parameters, self.uploader, self.plan = parameters, uploader, Plan(parameters.gpu, graph.precision)
        self._values: dict[Tensor, View] = {}
        self._gradients: dict[Tensor, View] = {}

    @cached_property
    def seeds(self) -> View:
        seeds = new_view(self.graph.input.batch)
        self.plan.call(self.uploader.upload, seeds, self.pass_data.seeds.view(np.float32))
        return seeds

    def value(self, tensor: Tensor) -> View:
        return self._values.setdefault(tensor, new_view(*tensor.nchw))

    def gradient_target(self, tensor: Tensor) -> tuple[View, bool]:
        is_written = tensor in self._gradients
        return self._gradients.setdefault(tensor, new_view(*tensor.nchw)), is_written

    def gradient(self, tensor: Tensor) -> View:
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
        view_of: Callable[[View], View] = lambda dx: dx,
    ) -> None:
        """Plan adding scale * a * b to the tensor's gradient, or to the part of it that `view_of` selects."""
        if tensor not in self.differentiable:
            return
        is_whole = view_of(self.value(tensor)).size == self.value(tensor).size
        dx, accumulate = self.gradient_target(tensor) if is_whole else (self.gradient(tensor), True)
        self.plan.combine(view_of(dx), a, b, scale, accumulate=accumulate)

    def add_param_gradient(self, param: Param, shape: tuple[int, ...], a: View, b: View | None = None) -> None:
        if param.trainable:
            self.plan.combine(self.parameters.view(param, "gradients").reshaped(*shape), a, b, accumulate=True)
