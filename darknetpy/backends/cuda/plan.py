"""A plan is the list of steps that a graph is lowered to, before its buffers have device addresses."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from darknetpy.backends.cuda.gpu import FLOAT_BYTES, Allocation, Call, Gpu
from darknetpy.backends.cuda.views import LANES, View, dense, new_maps, new_view
from darknetpy.backends.memory import Address, Buffer
from darknetpy.graph.graph import FLOAT32, MIXED

NULL = 0
BUSY_THREADS = 1 << 17  # about as many as the largest GPUs run at once
TERMS_PER_THREAD = 32
_AXES = 6  # the length of the kernels' Axes struct


@dataclass(frozen=True)
class Step:
    """`prepare` receives the arguments, with device addresses in place of views, and returns the call for each pass."""

    prepare: Callable[..., Call]
    arguments: tuple[Any, ...]
    layer: int
    is_on_host: bool = False  # If not, it only queues the same work in each pass, which a CUDA graph can replay.

    @property
    def buffers(self) -> list[Buffer]:
        """Return the step's buffers that need a place in the arena."""
        return [view.data.buffer for view in _views(self.arguments) if not isinstance(view.data.buffer, Allocation)]

    def bound(self, arena: int, offsets: Mapping[Buffer, int]) -> Call:
        def resolved(value: Any) -> Any:
            if not isinstance(value, View):
                return tuple(map(resolved, value)) if isinstance(value, tuple) else value
            buffer = value.data.buffer
            start = buffer.address if isinstance(buffer, Allocation) else arena + FLOAT_BYTES * offsets[buffer]
            return start + FLOAT_BYTES * value.data.offset

        return self.prepare(*resolved(self.arguments))


def _views(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    for member in value if isinstance(value, tuple) else ():
        yield from _views(member)


def threads_per_sum(sums: int, terms: int) -> int:
    return max(min(terms // TERMS_PER_THREAD, BUSY_THREADS // sums), 1)


class Plan:
    def __init__(self, gpu: Gpu, precision: str = FLOAT32) -> None:
        self.gpu, self.layer = gpu, 0
        # TF32 runs on the tensor cores. Unlike float16 it has float32's range, so no gradient needs scaling.
        self.tf32 = precision == MIXED or gpu.always_tf32
        self.steps: list[Step] = []

    @property
    def channels_last(self) -> bool:
        return self.tf32

    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        self.steps.append(Step(self.gpu.launcher, (kernel, threads, *arguments), self.layer))

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        """Plan a call to a library, which queues kernels on the compute stream."""
        self.steps.append(Step(partial(partial, function), arguments, self.layer))

    def on_host(self, function: Callable[..., object], *arguments: Any) -> None:
        self.steps.append(Step(partial(partial, function), arguments, self.layer, is_on_host=True))

    def arranged(self, x: View, channels_last: bool) -> View:
        """Return feature maps packed in this layout, and plan a copy if they have another."""
        if not (result := x.as_maps(channels_last)):
            self.combine(result := new_maps(x.shape, channels_last), x)
        return result

    def constant(self, values: Any) -> View:
        """Upload a constant as float32. An int32 array keeps its bits."""
        array = values.view(np.float32) if getattr(values, "dtype", None) == np.int32 else np.array(values, np.float32)
        memory = self.gpu.allocate(array.size)
        self.gpu.write(memory.address, array)
        return dense(Address(memory), array.shape)

    def combine(
        self,
        y: View,
        a: View | None = None,
        b: View | None = None,
        scale: float = 1.0,
        shift: float = 0.0,
        accumulate: bool = False,
    ) -> None:
        """Plan y = scale * a * b + shift. Operands are broadcast, and summed along the axes where y has length 1."""
        axes, lanes = _merged_axes([y, a or y, b or y]), 1
        sizes, *steps = zip(*axes, *[(1, 0, 0, 0)] * (_AXES - len(axes)), strict=True)
        summed = sum(not y_step for _, y_step, *_ in axes)
        terms = prod(sizes[:summed])
        parts = threads_per_sum(y.size, terms)
        views = [View((view or y).data, sizes, own) for view, own in zip((y, a, b), steps, strict=True)]
        if parts == 1 and len(wide := [found for view in views if (found := view.in_vectors(summed))]) == len(views):
            views, lanes = wide, LANES
        sizes, (y_steps, a_steps, b_steps) = views[0].shape, (view.strides for view in views)
        operands = lanes, parts, terms, sizes, a or NULL, a_steps, b or NULL, b_steps
        if parts == 1:
            self.launch("combine", y.size // lanes, *operands, y, y_steps, scale, shift, accumulate)
            return
        y = y.transposed(*np.argsort(y.strides)[::-1].tolist())  # The partial sums lie in the order of y's memory.
        sums = new_view(*y.shape, parts)
        self.launch("combine", sums.size, *operands, sums, y_steps, 1.0, 0.0, False)
        self.combine(View(y.data, (*y.shape, 1), (*y.strides, 0)), sums, None, scale, shift, accumulate)


def _merged_axes(views: list[View]) -> list[tuple[int, ...]]:
    """Return (size, each view's stride) per axis: summed axes, then y's fastest first. Contiguous axes are merged."""
    sizes = np.broadcast_shapes(*(view.shape for view in views))
    steps = [[stride * (side > 1) for side, stride in zip(view.shape, view.strides, strict=True)] for view in views]
    axes = [axis for axis in zip(sizes, *steps, strict=True) if axis[0] > 1]
    merged: list[tuple[int, ...]] = []
    for size, *own in sorted(reversed(axes), key=lambda axis: axis[1]):
        if merged and own == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * size, *merged[-1][1:])
        else:
            merged.append((size, *own))
    return merged
