"""Narrow convolution: where the filters fill at most half a vector, compute adjacent outputs as one wider pixel.

The same memory is then the output of a convolution with a wider window, a longer stride and several copies of each
filter, each copy shifted by one more stride.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.packed_weights import add_parts, gather_sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering import direct
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.lowering.epilogue import Epilogue
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.memory import aligned_zeros
from darknetpy.jit.target import LANES

_MAX_DEPTH = 256  # taps * channels; limited because the copies are made one value at a time


def _pixels_per_vector(g: Geometry) -> int:
    return max((n for n in range(1, LANES // g.filters.filters + 1) if g.output[1] % n == 0), default=1)


def suits(g: Geometry, y: TensorView) -> bool:
    plain = g.filters.groups == 1 and g.dilation == (1, 1) and y.pitch == y.c
    shallow = g.filters.taps * g.filters.channels <= _MAX_DEPTH
    return plain and shallow and g.stride[1] < g.size[1] and _pixels_per_vector(g) > 1


def supports_epilogue(epilogue: Epilogue) -> bool:
    return not (epilogue.has_moments or epilogue.residual or epilogue.pooled)


def _widened(g: Geometry, y: TensorView) -> tuple[Geometry, TensorView]:
    count, filters = _pixels_per_vector(g), g.filters
    size = g.size[0], g.size[1] + (count - 1) * g.stride[1]
    copies = Filters(1, count * filters.filters, filters.channels, size[0] * size[1])
    wide = replace(g, filters=copies, size=size, stride=(g.stride[0], count * g.stride[1]), output=(y.h, y.w // count))
    return wide, y._replace(w=y.w // count, c=count * y.c, pitch=count * y.c)


def _sources(g: Geometry, wide: Geometry) -> np.ndarray:
    """Return, for each packed value of the copies, its index in the original packed filters, or -1 for a zero."""
    filters, packed = g.filters, np.empty(wide.filters.size, np.float32)
    indices = filters.unpack(np.arange(1, filters.size + 1, dtype=np.float32)).reshape(filters.filters, -1, *g.size)
    copies = np.zeros((_pixels_per_vector(g), filters.filters, filters.channels, *wide.size), np.float32)
    for number, copy in enumerate(copies):
        copy[..., number * g.stride[1] :][..., : g.size[1]] = indices
    wide.filters.pack(copies, packed)
    return packed.astype(np.intp) - 1


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, epilogue: Epilogue, prepack: bool
) -> None:
    def gathered(values: Any, sources: np.ndarray) -> np.ndarray:
        target = aligned_zeros(len(sources))
        plan.launch(gather_sums, 1, values, plan.integers(sources), 1, target, len(target), prepack=prepack)
        return target

    (wide, wide_y), post_op = _widened(g, y), epilogue.post_op
    if post_op:
        channels = np.arange(LANES) % y.c
        post_op = post_op._replace(scale=gathered(post_op.scale, channels), shift=gathered(post_op.shift, channels))
    copies = gathered(weights, _sources(g, wide))
    direct.convolve(plan, wide, x, copies, wide_y, epilogue._replace(post_op=post_op), prepack)


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: np.ndarray) -> None:
    wide, wide_dy = _widened(g, dy)
    sources, count = _sources(g, wide), _pixels_per_vector(g)
    used = np.flatnonzero(sources >= 0)
    copies = np.full((len(gradient), count), -1)
    copies[np.unique(sources[used])] = used[np.argsort(sources[used], kind="stable")].reshape(-1, count)
    wide_gradient, summed = aligned_zeros(wide.filters.size), aligned_zeros(len(gradient))
    # A sum of zero terms clears the buffer.
    plan.launch(gather_sums, 1, wide_gradient, plan.integers([-1]), 0, wide_gradient, len(wide_gradient))
    direct.weight_gradient(plan, wide, x, wide_dy, wide_gradient)
    plan.launch(gather_sums, 1, wide_gradient, plan.integers(copies.ravel()), count, summed, len(summed))
    plan.launch(add_parts, 1, gradient, summed, 1, len(gradient), len(gradient))
