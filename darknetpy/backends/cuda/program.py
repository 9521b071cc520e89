"""A program is a plan whose buffers have been given addresses on the GPU."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from darknetpy.backends.base import OnLayer
from darknetpy.backends.cuda.gpu import Call, Gpu
from darknetpy.backends.cuda.lowering.graph import lower
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Step
from darknetpy.backends.cuda.transfers import Uploader
from darknetpy.backends.memory import Buffer, place_buffers
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.graph.losses import YoloTruth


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


class Pass:
    """The bound steps of a forward or backward pass.

    Queuing a small kernel takes the host longer than the GPU needs to run it. So from its second run on, when the
    libraries have loaded their kernels, a pass replays the steps between those on the host as CUDA graphs.
    """

    def __init__(self, gpu: Gpu, steps: Sequence[Step], arena: int, offsets: Mapping[Buffer, int]) -> None:
        self._gpu, self._has_run = gpu, False
        self._steps = [(step, step.bound(arena, offsets)) for step in steps]

    @cached_property
    def _replays(self) -> list[Call]:
        replays = []
        for is_on_host, run in groupby(self._steps, lambda pair: pair[0].is_on_host):
            calls = [call for _, call in run]
            replays += calls if is_on_host else [self._gpu.captured(calls)]
        return replays

    def run(self, on_layer: OnLayer | None = None) -> None:
        if self._has_run and not on_layer:
            for replay in self._replays:
                replay()
            return
        for step, call in self._steps:
            call()
            if on_layer:
                on_layer(step.layer)
        self._has_run = True


class CudaProgram:
    """A program allocates all its memory up front, so that a shortage shows before training begins."""

    def __init__(self, graph: Graph, parameters: Parameters, shared: SharedMemory) -> None:
        self._graph, self._gpu, self._shared = graph, parameters.gpu, shared
        lowered = lower(graph, parameters, shared.uploader)
        self._steps, self._forward_steps, self._downloads, self._losses, self._pass_data = lowered
        self._offsets, self.arena_size = place_buffers([step.buffers for step in self._steps])
        self._bound_address = 0
        self._bind()

    def _bind(self) -> None:
        if (address := self._shared.reserve(self.arena_size)) != self._bound_address:
            self._bound_address = 0  # so that the next pass binds again if Ctrl-C interrupts this
            halves = self._steps[: self._forward_steps], self._steps[self._forward_steps :]
            self._forward, self._backward = (Pass(self._gpu, steps, address, self._offsets) for steps in halves)
            self._bound_address = address

    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        if x.shape != (expected := self._graph.input.nchw):
            raise ValueError(f"this program takes an input of shape {expected}, not {x.shape}")
        self._pass_data.x, self._pass_data.seeds[:] = x, 0 if seeds is None else seeds
        with self._gpu.current():
            self._bind()
            self._forward.run()

    def output(self, tensor: Tensor) -> np.ndarray:
        with self._gpu.current():
            return self._downloads[tensor].result()

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        return self.output(tensor).copy()

    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        self._pass_data.output_gradients = gradients
        with self._gpu.current():
            self._backward.run(on_layer)

    def set_truth(self, tensor: Tensor, truth: YoloTruth) -> None:
        self._losses[tensor].truth = truth

    def cost(self, tensor: Tensor) -> float:
        with self._gpu.current():
            return float(self._losses[tensor].cost.result()[0])

    def input_gradient(self) -> np.ndarray:
        gradient = self._pass_data.input_gradient
        return np.zeros_like(self._pass_data.x) if gradient is None else gradient
