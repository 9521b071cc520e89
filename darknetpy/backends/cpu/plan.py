"""The execution plan: the kernel launches and NumPy steps that a graph is lowered to, with symbolic addresses."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.memory import Address, Buffer, aligned_zeros, temporary
from darknetpy.graph.graph import FLOAT32, MIXED, Param, ceil_div
from darknetpy.jit.kernel import Kernel
from darknetpy.jit.target import TARGET

NULL = 0
NO_VIEW = TensorView(NULL, 0, 0, 0, 0, 0)
_FLOATS_PER_JOB = 1 << 15
_PREPACKED = WeakValueDictionary[Hashable, np.ndarray]()


@dataclass(frozen=True)
class Slots:
    """An argument that points to more slots."""

    slots: list[Any]

    @property
    def buffers(self) -> list[Buffer]:
        nested = [buffer for slot in self.slots if isinstance(slot, Slots) for buffer in slot.buffers]
        return [*(slot.buffer for slot in self.slots if isinstance(slot, Address)), *nested]


@dataclass(frozen=True)
class Launch(Slots):
    kernel: Kernel
    jobs: int
    layer: int

    @property
    def address(self) -> int:
        return self.kernel.address(self.kernel.variant(self.slots))


@dataclass(frozen=True)
class NumpyStep:
    """A Python call between kernels. `action` gets an NCHW array for each view."""

    action: Callable[..., None]
    views: tuple[TensorView, ...]
    layer: int

    @property
    def buffers(self) -> list[Buffer]:
        return [each.data.buffer for each in self.views]


Step = Launch | NumpyStep


class Plan:
    def __init__(self, threads: int, precision: str = FLOAT32) -> None:
        self.threads = threads
        self.pairs = precision == MIXED and TARGET.fast_pairs  # whether GEMMs may take 16-bit operands
        self.bfloat16 = precision == MIXED and TARGET.bfloat16  # whether tensors may be 16 bits too
        self.prepack_steps: list[Step] = []  # weight prepacking, run only when the parameters have changed
        self.steps: list[Step] = []
        self.halvable: dict[int, Param] = {}  # by the address of their values
        self.halved: set[Param] = set()  # Prepacking sees these whole, and the other steps see them halved.
        self.scratch = 0  # floats per thread: the most that any kernel needs
        self.layer = 0
        self._tables: dict[tuple[int, bytes], np.ndarray] = {}
        self._constants: dict[tuple[float, int], np.ndarray] = {}

    def launch(self, kernel: Kernel, jobs: int, *arguments: Any, scratch: int = 0, prepack: bool = False) -> None:
        self.scratch = max(self.scratch, scratch)
        steps = self.prepack_steps if prepack else self.steps
        steps.append(Launch(kernel.slots(arguments), kernel, jobs, self.layer))

    def derived(self, weights: Any, layout: Hashable, size: int, prepack: bool) -> Any:
        """Return room for another layout of some weights. All bands and input sizes share a prepacked one."""
        if not prepack:
            return temporary(size)
        return _PREPACKED.setdefault((weights.ctypes.data, layout, size), aligned_zeros(size))

    def take_halves(self, weights: Any) -> bool:
        """Have these weights halved (`kernels/halves.py`) while the steps run, if they may be. Return whether."""
        param = self.halvable.get(weights.ctypes.data) if self.halvable else None
        if param:
            self.halved.add(param)
        return param is not None

    def call_numpy(self, action: Callable[..., None], *views: TensorView) -> None:
        self.steps.append(NumpyStep(action, views, self.layer))

    def table(self, *axes: tuple[int, int]) -> np.ndarray:
        """Return the offsets of a grid's points in row-major order, given each axis as (count, stride)."""
        offsets = np.zeros(1, np.int64)
        for count, step in axes:
            offsets = np.add.outer(offsets, np.arange(count) * step).ravel()
        return self.integers(offsets)

    def integers(self, values: np.ndarray | list[int]) -> np.ndarray:
        if np.max(values) > np.iinfo(np.int32).max:
            raise MemoryError("one job would span more than 8 GB")
        return self._kept(np.ascontiguousarray(values, np.int32).ravel())

    def longs(self, values: np.ndarray | list[int]) -> np.ndarray:
        return self._kept(np.asarray(values, np.int64))

    def _kept(self, table: np.ndarray) -> np.ndarray:
        content = table.tobytes()  # The key is also the table's memory.
        return self._tables.setdefault((table.itemsize, content), np.frombuffer(content, table.dtype))

    def constant(self, value: float, count: int) -> np.ndarray:
        if (value, count) not in self._constants:
            self._constants[value, count] = self.floats([value] * count)
        return self._constants[value, count]

    @staticmethod
    def floats(values: Any) -> np.ndarray:
        array = aligned_zeros(len(values))
        array[:] = values
        return array

    def partition(self, items: int, max_per_part: int, jobs_per_part: int = 1, multiple: int = 1) -> tuple[int, int]:
        """Return (parts, items per part), chosen so that `jobs_per_part` jobs for each part balance the threads."""
        parts = ceil_div(items, max(max_per_part // multiple * multiple, multiple))
        while parts * jobs_per_part % self.threads and parts * jobs_per_part < 8 * self.threads and parts < items:
            parts += 1
        size = ceil_div(items, parts * multiple) * multiple
        return ceil_div(items, size), size

    def pixel_jobs(self, x: TensorView) -> tuple[int, int]:
        """Return (jobs, pixels per job) for a pass over all pixels."""
        pixels = x.n * x.h * x.w
        return self.partition(pixels, max(_FLOATS_PER_JOB // x.c, min(pixels // (16 * self.threads), 1024)))

    def image_jobs(self, x: TensorView, multiple: int = 1) -> tuple[int, int]:
        """Return (jobs, pixels per job) for a pass in which no job spans two images."""
        per_image, pixels = self.partition(x.h * x.w, _FLOATS_PER_JOB // x.c, x.n, multiple)
        return x.n * per_image, pixels
