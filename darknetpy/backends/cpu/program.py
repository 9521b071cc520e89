"""A plan bound to memory. Consecutive kernel launches form one table, which the thread pool runs in one native call."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, groupby

import numpy as np

from darknetpy.backends.base import OnLayer
from darknetpy.backends.cpu.kernels.elementwise import change_layout
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.graph import lower
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import Launch, NumpyStep, Slots, Step
from darknetpy.backends.cpu.thread_pool import shared_pool
from darknetpy.backends.memory import Address, aligned_zeros, place_buffers
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.jit.target import LANES

Call = Callable[[], None]


class SharedArena:
    """The memory for activations and their gradients. A store's programs share it, so it grows to fit the largest."""

    def __init__(self) -> None:
        self.floats = aligned_zeros(0)
        self._views: dict[tuple[int, ...], np.ndarray] = {}

    def reserve(self, size: int) -> np.ndarray:
        if size > len(self.floats):
            self._views.clear()
            self.floats = aligned_zeros(size)
        return self.floats

    def view(self, start: int, x: TensorView) -> np.ndarray:
        """Return `x` as an NCHW array. The arrays are cached, because creating them would slow down a small net."""
        if (key := (start, *x[1:])) not in self._views:
            strides = (4 * x.h * x.w * x.pitch, 4, 4 * x.w * x.pitch, 4 * x.pitch)
            self._views[key] = np.ndarray((x.n, x.c, x.h, x.w), np.float32, self.floats[start:], strides=strides)
        return self._views[key]


class CpuProgram:
    def __init__(self, graph: Graph, parameters: Parameters, arena: SharedArena) -> None:
        self._graph, self._parameters, self._arena = graph, parameters, arena
        self._lowered = lowered = lower(graph, parameters)
        self._plan = plan = lowered.plan
        uses = [[each for each in step.buffers if each is not lowered.input] for step in plan.steps]
        uses.insert(lowered.forward_steps, [each.data.buffer for each in lowered.outputs.values()])
        self._offsets, self.arena_size = place_buffers(uses)
        self._launches = [step for step in (*plan.prepack_steps, *plan.steps) if isinstance(step, Launch)]
        self._table = np.zeros((len(self._launches), 3), np.int64)
        self._rows = {id(launch): row for row, launch in enumerate(self._launches)}
        self._fill_tables()
        self._prepack = self._calls(plan.prepack_steps)
        self._forward = self._calls(plan.steps[: lowered.forward_steps])
        self._backward = self._calls(plan.steps[lowered.forward_steps :])
        self._halved = parameters.flags(plan.halved)
        self._prepacked_version, self._bound_size = -1, -1

    def _fill_tables(self) -> None:
        """Fill in the fixed arguments, and record which slots point into the arena or the caller's input."""
        lists: list[Slots] = [*self._launches]
        for each in lists:
            lists += [slot for slot in each.slots if isinstance(slot, Slots)]
        *starts, size = accumulate((len(each.slots) for each in lists), initial=0)
        self._slots = np.zeros(size, np.int64)
        places = {id(each): self._slots.ctypes.data + 8 * start for each, start in zip(lists, starts, strict=True)}
        for row, launch in enumerate(self._launches):
            self._table[row] = launch.address, places[id(launch)], launch.jobs
        slots: list[int] = []
        in_arena, in_input = [], []
        for slot in (slot for each in lists for slot in each.slots):
            if isinstance(slot, Address) and slot.buffer is self._lowered.input:
                in_input.append(len(slots))
                slot = 0
            elif isinstance(slot, Address):
                in_arena.append(len(slots))
                slot = 4 * self._offsets[slot.buffer] + slot.dtype.itemsize * slot.offset
            elif isinstance(slot, Slots):
                slot = places[id(slot)]
            slots.append(slot.ctypes.data if isinstance(slot, np.ndarray) else slot)
        self._slots[:] = slots
        self._arena_slots, self._input_slots = np.array(in_arena, np.intp), np.array(in_input, np.intp)
        self._arena_offsets = self._slots[self._arena_slots]

    def _calls(self, steps: Sequence[Step]) -> list[Call]:
        calls: list[Call] = []
        for is_numpy, group in groupby(steps, lambda step: isinstance(step, NumpyStep)):
            run = list(group)
            if is_numpy:
                calls += [partial(self._run_numpy, step) for step in run if isinstance(step, NumpyStep)]
            else:
                calls.append(partial(self._run_kernels, self._table[self._rows[id(run[0])]].ctypes.data, len(run)))
        return calls

    def _run_kernels(self, address: int, count: int) -> None:
        shared_pool(self._plan.threads).run(address, count, self._plan.scratch)

    def _run_numpy(self, step: NumpyStep) -> None:
        step.action(*map(self._view, step.views))

    def _view(self, x: TensorView) -> np.ndarray:
        return self._arena.view(self._offsets[x.data.buffer] + x.data.offset, x)

    def _start(self, x: np.ndarray, seeds: np.ndarray | None) -> None:
        expected = (self._graph.input.batch, *self._graph.input.shape)
        if x.shape != expected:
            raise ValueError(f"this program takes an input of shape {expected}, not {x.shape}")
        self._input = np.ascontiguousarray(x, np.float32)
        self._slots[self._input_slots] = self._input.ctypes.data
        self._lowered.pass_data.seeds[:] = 0 if seeds is None else seeds
        if (size := len(self._arena.reserve(self.arena_size))) != self._bound_size:  # it moves only when it grows
            self._slots[self._arena_slots] = self._arena_offsets + self._arena.floats.ctypes.data
            self._bound_size = size
        if self._graph.training:
            self._parameters.version += 1  # this pass updates the rolling statistics
        if self._prepacked_version != self._parameters.version:
            self._parameters.whole()
            for call in self._prepack:
                call()
            self._prepacked_version = self._parameters.version
        self._parameters.halve(self._halved)

    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        self._start(x, seeds)
        for call in self._forward:
            call()

    def output(self, tensor: Tensor) -> np.ndarray:
        return self._view(self._lowered.outputs[tensor])

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        y = self._lowered.outputs[tensor]
        if y.h * y.w == 1:
            return self._view(y).copy()
        copy = np.empty((y.n, y.c, y.h, y.w), np.float32)
        jobs, per_job = self._plan.image_jobs(y, LANES)
        pool = shared_pool(self._plan.threads)
        pool.run_kernel(change_layout, jobs, y._replace(data=self._view(y)), copy, True, per_job)
        return copy

    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        self._lowered.pass_data.output_gradients = gradients
        for layer, calls in self._backward_by_layer if on_layer else [(0, self._backward)]:
            for call in calls:
                call()
            if on_layer:
                on_layer(layer)

    @cached_property
    def _backward_by_layer(self) -> list[tuple[int, list[Call]]]:
        return self._by_layer(self._plan.steps[self._lowered.forward_steps :])

    def _by_layer(self, steps: Sequence[Step]) -> list[tuple[int, list[Call]]]:
        return [(layer, self._calls(list(run))) for layer, run in groupby(steps, lambda step: step.layer)]

    def input_gradient(self) -> np.ndarray:
        gradient = self._lowered.pass_data.input_gradient
        return np.zeros_like(self._input) if gradient is None else gradient

    def timed_pass(self, x: np.ndarray) -> dict[int, float]:
        """Run forward, and backward from zero gradients in a training graph. Returns the seconds by layer."""
        self._start(x, None)
        self._lowered.pass_data.output_gradients = {}
        seconds: dict[int, float] = defaultdict(float)
        for layer, calls in self._by_layer(self._plan.steps):
            start = time.perf_counter()
            for call in calls:
                call()
            seconds[layer] += time.perf_counter() - start
        return seconds
