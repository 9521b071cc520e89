"""A program is a plan whose buffers have been given addresses on the GPU."""

from collections.abc import Mapping

import numpy as np

from darknetpy.backends.base import OnLayer
from darknetpy.backends.cuda.gpu import Call, Gpu
from darknetpy.backends.cuda.lowering.graph import lower
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.transfers import Uploader
from darknetpy.backends.memory import place_buffers
from darknetpy.graph.graph import Graph, Tensor


class SharedMemory:
    """One arena for activations, gradients and workspace, which all programs of a store use in turn."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._arena, self.uploader = gpu, gpu.allocate(0), Uploader(gpu)

    def reserve(self, floats: int) -> int:
        """Grow the arena to at least this size, and return its address."""
        if floats > self._arena.size:
            self._arena = self._gpu.allocate(0)  # free the old arena first, as both might not fit
            self._arena = self._gpu.allocate(floats)
        return self._arena.address


class CudaProgram:
    """A program allocates all its memory up front, so that a shortage shows before training begins."""

    def __init__(self, graph: Graph, parameters: Parameters, shared: SharedMemory) -> None:
        self._graph, self._gpu, self._shared = graph, parameters.gpu, shared
        self._steps, self._forward_steps, self._downloads, self._pass_data = lower(graph, parameters, shared.uploader)
        self._offsets, self.arena_size = place_buffers([step.buffers for step in self._steps])
        uploaded = [graph.input, *(graph.outputs if len(self._steps) > self._forward_steps else ())]
        shared.uploader.reserve(max(tensor.batch * tensor.shape.size for tensor in uploaded))
        self._calls: list[Call] = []
        self._bound_address = 0
        self._bind()

    def _bind(self) -> None:
        if (address := self._shared.reserve(self.arena_size)) != self._bound_address:
            self._bound_address = 0  # so that the next pass binds again if Ctrl-C interrupts this
            self._calls = [step.bound(address, self._offsets) for step in self._steps]
            self._bound_address = address

    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        if x.shape != (expected := self._graph.input.nchw):
            raise ValueError(f"this program takes an input of shape {expected}, not {x.shape}")
        self._pass_data.x, self._pass_data.seeds[:] = x, 0 if seeds is None else seeds
        with self._gpu.current():
            self._bind()
            for call in self._calls[: self._forward_steps]:
                call()

    def output(self, tensor: Tensor) -> np.ndarray:
        with self._gpu.current():
            return self._downloads[tensor].result()

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        return self.output(tensor).copy()

    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        self._pass_data.output_gradients = gradients
        with self._gpu.current():
            for index in range(self._forward_steps, len(self._steps)):
                self._calls[index]()
                if on_layer:
                    on_layer(self._steps[index].layer)

    def input_gradient(self) -> np.ndarray:
        gradient = self._pass_data.input_gradient
        return np.zeros_like(self._pass_data.x) if gradient is None else gradient
