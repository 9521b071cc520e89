"""A layer whose filters fill half a vector at most: neighbours in a row of outputs are computed as one wider pixel.

The same memory is then the output of a convolution with a wider window, a longer stride and several copies of each
filter, each moved along by one more stride.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.gemm import Epilogue
from darknetpy.backends.cpu.kernels.packed_weights import add_parts, gather_sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering import direct
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.lowering.epilogue import NO_SUMS
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import aligned_zeros
from darknetpy.jit.target import LANES

_DEEPEST = 256  # taps times channels; the copies are made one value at a time


def _count(g: Geometry) -> int:
    return max((n for n in range(1, LANES // g.filters.filters + 1) if g.output[1] % n == 0), default=1)


def suits(g: Geometry, y: TensorView) -> bool:
    plain = g.filters.groups == 1 and g.dilation == (1, 1) and y.pitch == y.c
    return plain and g.stride[1] < g.size[1] and g.filters.taps * g.filters.channels <= _DEEPEST and _count(g) > 1


def can_finish(finish: Epilogue) -> bool:
    return finish.moments is NO_SUMS and finish.residual is NULL and not finish.pooled


def _widened(g: Geometry, y: TensorView) -> tuple[Geometry, TensorView]:
    count, filters = _count(g), g.filters
    size = g.size[0], g.size[1] + (count - 1) * g.stride[1]
    copies = Filters(1, count * filters.filters, filters.channels, size[0] * size[1])
    wide = replace(g, filters=copies, size=size, stride=(g.stride[0], count * g.stride[1]), output=(y.h, y.w // count))
    return wide, y._replace(w=y.w // count, c=count * y.c, pitch=count * y.c)


def _sources(g: Geometry, wide: Geometry) -> np.ndarray:
    """For each packed value of the copies, its place among the packed filters, or -1."""
    filters, packed = g.filters, np.empty(wide.filters.size, np.float32)
    places = filters.unpack(np.arange(1, filters.size + 1, dtype=np.float32)).reshape(filters.filters, -1, *g.size)
    copies = np.zeros((_count(g), filters.filters, filters.channels, *wide.size), np.float32)
    for number, copy in enumerate(copies):
        copy[..., number * g.stride[1] :][..., : g.size[1]] = places
    wide.filters.pack(copies, packed)
    return packed.astype(np.intp) - 1


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, finish: Epilogue, constant: bool
) -> None:
    def gathered(values: Any, sources: np.ndarray) -> np.ndarray:
        target = aligned_zeros(len(sources))
        plan.launch(gather_sums, 1, values, plan.integers(sources), 1, target, len(target), preparation=constant)
        return target

    (wide, wide_y), response = _widened(g, y), finish.response
    if response.scale is not NULL:
        channels = np.arange(LANES) % y.c
        response = response._replace(scale=gathered(response.scale, channels), shift=gathered(response.shift, channels))
    direct.convolve(plan, wide, x, gathered(weights, _sources(g, wide)), wide_y, finish._replace(response=response))


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: np.ndarray) -> None:
    wide, wide_dy = _widened(g, dy)
    sources, count = _sources(g, wide), _count(g)
    used = np.flatnonzero(sources >= 0)
    copies = np.full((len(gradient), count), -1)
    copies[np.unique(sources[used])] = used[np.argsort(sources[used], kind="stable")].reshape(-1, count)
    of_copies, summed = aligned_zeros(wide.filters.size), aligned_zeros(len(gradient))
    # A sum of no terms clears.
    plan.launch(gather_sums, 1, of_copies, plan.integers([-1]), 0, of_copies, len(of_copies))
    direct.weight_gradient(plan, wide, x, wide_dy, of_copies)
    plan.launch(gather_sums, 1, of_copies, plan.integers(copies.ravel()), count, summed, len(summed))
    plan.launch(add_parts, 1, gradient, summed, 1, len(gradient), len(gradient))
