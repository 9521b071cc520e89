"""Narrow convolution: where the filters fill few lanes, compute adjacent outputs as one wider pixel.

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
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.target import LANES

_MAX_DEPTH = 256  # taps * channels; limited because the copies are made one value at a time
_EPILOGUE_COST = 4


def repeats(plan: Plan, g: Geometry, x: TensorView, y: TensorView, epilogue: Epilogue) -> int:
    """Return how many adjacent outputs are best computed as one."""
    filters, dense = g.filters, (y, epilogue.residual or y, x if g.pointwise else y)
    plain = filters.groups == 1 and g.dilation == (1, 1) and all(view.pitch == view.c for view in dense)
    if not plain or filters.taps * filters.channels > _MAX_DEPTH:
        return 1

    def cost(count: int) -> float:
        """In multiply-adds for each output. With one vector, the loads take longer than these."""
        vectors, across = ceil_div(count * filters.filters, LANES), g.size[1] + (count - 1) * g.stride[1]
        row = across * filters.channels
        if plan.bfloat16:
            row = ceil_div(across, 2) * filters.channels if g.planar else ceil_div(row, 2)
        return (g.size[0] * row * max(vectors, 1.5) + _EPILOGUE_COST * (vectors + 1)) / count

    def fits(count: int) -> bool:
        return y.w % count == 0 and not (epilogue.pooled and count * filters.filters % LANES)

    return min([1, *filter(fits, range(2, (1 + plan.bfloat16) * LANES // filters.filters + 1))], key=cost)


def _as_wider_pixels(x: TensorView, count: int) -> TensorView:
    return x._replace(w=x.w // count, c=count * x.c, pitch=count * x.c)


def _widened(g: Geometry, count: int) -> Geometry:
    size = g.size[0], g.size[1] + (count - 1) * g.stride[1]
    copies = Filters(1, count * g.filters.filters, g.filters.channels, size[0] * size[1])
    output = g.output[0], g.output[1] // count
    return replace(g, filters=copies, size=size, stride=(g.stride[0], count * g.stride[1]), output=output)


def _operands(g: Geometry, x: TensorView, count: int) -> tuple[Geometry, TensorView]:
    """A 1x1 convolution stays one, on wider pixels of the input, so that it needs no packing."""
    wide = _widened(g, count)
    if not g.pointwise:
        return wide, x
    filters = Filters(1, wide.filters.filters, count * x.c, 1)
    return replace(g, filters=filters, output=wide.output), _as_wider_pixels(x, count)


def _sources(g: Geometry, count: int) -> np.ndarray:
    """Return, for each packed value of the copies, its index in the original packed filters, or -1 for a zero."""
    wide = _widened(g, count)
    filters, packed = g.filters, np.empty(wide.filters.size, np.float32)
    indices = filters.unpack(np.arange(1, filters.size + 1, dtype=np.float32)).reshape(filters.filters, -1, *g.size)
    copies = np.zeros((count, filters.filters, filters.channels, *wide.size), np.float32)
    for number, copy in enumerate(copies):
        copy[..., number * g.stride[1] :][..., : g.size[1]] = indices
    wide.filters.pack(copies, packed)
    return packed.astype(np.intp) - 1


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, epilogue: Epilogue, prepack: bool, count: int
) -> Epilogue:
    def gathered(values: Any, sources: np.ndarray) -> np.ndarray:
        target = aligned_zeros(len(sources))
        plan.launch(gather_sums, 1, values, plan.integers(sources), 1, target, len(target), prepack=prepack)
        return target

    (wide, x), post_op, residual = _operands(g, x, count), epilogue.post_op, epilogue.residual
    if post_op:
        channels = np.arange(count * y.c) % y.c
        post_op = post_op._replace(scale=gathered(post_op.scale, channels), shift=gathered(post_op.shift, channels))
    epilogue = epilogue._replace(post_op=post_op, residual=residual and _as_wider_pixels(residual, count))
    copies = gathered(weights, _sources(g, count))
    return direct.convolve(plan, wide, x, copies, _as_wider_pixels(y, count), epilogue, prepack, repeats=count)


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: np.ndarray, count: int) -> None:
    (wide, x), wide_dy, sources = _operands(g, x, count), _as_wider_pixels(dy, count), _sources(g, count)
    used = np.flatnonzero(sources >= 0)
    copies = np.full((len(gradient), count), -1)
    copies[np.unique(sources[used])] = used[np.argsort(sources[used], kind="stable")].reshape(-1, count)
    wide_gradient, summed = aligned_zeros(wide.filters.size), aligned_zeros(len(gradient))
    # A sum of zero terms clears the buffer.
    plan.launch(gather_sums, 1, wide_gradient, plan.integers([-1]), 0, wide_gradient, len(wide_gradient))
    direct.weight_gradient(plan, wide, x, wide_dy, wide_gradient)
    plan.launch(gather_sums, 1, wide_gradient, plan.integers(copies.ravel()), count, summed, len(summed))
    plan.launch(add_parts, 1, gradient, summed, 1, len(gradient), len(gradient))
