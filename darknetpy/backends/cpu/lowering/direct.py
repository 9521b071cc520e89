"""Strips, tables and jobs for the im2col/GEMM kernels."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels import direct, packed_weights
from darknetpy.backends.cpu.kernels.direct import Strips, Target
from darknetpy.backends.cpu.kernels.gemm import Epilogue, PackedWeights, Split
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.epilogue import plain_finish, summed_parts, with_moments
from darknetpy.backends.cpu.microkernel import Runs, tile
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.memory import temporary
from darknetpy.graph.graph import ceil_div
from darknetpy.graph.ops import Pair
from darknetpy.jit.target import LANES, TARGET

# Floats. Together they fit a second-level cache of 1 MB.
_STRIP = 24 << 10
_STRIP_BESIDE_LARGE_BANK = 64 << 10
_BANK_BLOCK = 96 << 10
_GRADIENT_ROWS = 8 << 10
_CLASHING_PITCH = 256  # pixels this far apart fall into the same few cache sets
_FEW_PIXELS = 256
_RUNS = (6, 5)  # each takes tiles of its own to compile, so only those of common windows


@dataclass(frozen=True)
class Geometry:
    filters: Filters
    size: Pair
    stride: Pair
    padding: Pair  # top and left
    dilation: Pair
    output: Pair
    planar: bool = False  # the input is NCHW, given as a map of one channel

    @property
    def pointwise(self) -> bool:
        plain = self.size == self.stride == (1, 1) and self.padding == (0, 0)
        return plain and not self.planar and not self.filters.lanewise

    @property
    def staged_channels(self) -> int:
        return LANES if self.filters.lanewise else self.filters.channels


def _column(x: TensorView) -> TensorView:
    """All pixels as one column, so that strips may have any length."""
    return x._replace(n=1, h=x.n * x.h * x.w, w=1)


def _strips(plan: Plan, g: Geometry, x: TensorView, per_image: int, rows: int, in_place: bool) -> Strips:
    (h, w), channels = g.output, g.staged_channels
    span, reach = (dilation * (size - 1) + 1 for size, dilation in zip(g.size, g.dilation, strict=True))
    width, planes = (w - 1) * g.stride[1] + reach, channels if g.planar else 1
    pitch = x.pitch if in_place or g.planar else channels + LANES * (channels * g.stride[1] % _CLASHING_PITCH == 0)
    size = 0 if in_place else ((rows - 1) * g.stride[0] + span) * width * pitch
    pixels = plan.table((rows, g.stride[0] * width * pitch), (w, g.stride[1] * pitch))
    taps = (g.size[0], g.dilation[0] * width * pitch), (g.size[1], g.dilation[1] * pitch)
    patch = plan.table(*taps, (g.filters.channels, size if g.planar else 1))
    staging = width, pitch, planes, size, channels // planes
    return Strips(h, w, rows, per_image, g.stride[0], span, *g.padding, *staging, pixels, patch)


def _staged_floats(strips: Strips) -> int:
    return strips.planes * strips.size + 2 * LANES


def _run_in(g: Geometry, bank: PackedWeights, patch: np.ndarray) -> int:
    """Runs pay only where each multiply-add has its own load: in AVX-512's narrowest tile."""
    if TARGET.name != "avx512" or bank.width > LANES or g.filters.lanewise or g.size[1] == 1:
        return 1
    return next((run for run in _RUNS if len(patch) % run == 0 and (np.diff(patch.reshape(-1, run)) == 1).all()), 1)


def _panel_blocks(plan: Plan, bank: PackedWeights, most_parts: int) -> tuple[int, int]:
    """Blocks of panels that fit the cache, and enough of them where the pixels alone cannot feed all threads."""
    panels = bank.groups * bank.panels
    fitting = max(1, _BANK_BLOCK // (bank.taps * bank.channels * bank.width))
    if panels <= fitting and most_parts >= plan.threads:
        return 1, panels
    return plan.partition(panels, fitting)


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, finish: Epilogue, phase: Pair = (1, 1)
) -> Epilogue:
    """Fills every `phase`-th pixel of y. Returns `finish`, with its moments if it asked for them."""
    in_place = g.pointwise and not finish.pooled and phase == (1, 1) and g.output == (x.h, x.w)
    if in_place:
        x, y = _column(x), _column(y)
        g = replace(g, output=(y.h, 1))
    bank, (h, w) = g.filters.bank(weights), g.output
    product = tile(bank.width, g.filters.lanewise)
    blocks, per_block = _panel_blocks(plan, bank, y.n * h * w // product.height)
    floats_per_pixel = g.staged_channels * g.stride[0] * g.stride[1] + bank.width
    rows = (_STRIP_BESIDE_LARGE_BANK if blocks > 1 else _STRIP) // (floats_per_pixel * w)
    rows = max(rows, ceil_div(8 * product.height, w))
    height = 2 if finish.pooled else product.height if in_place else 1
    strips = _strips(plan, g, x, *plan.partition(h, rows, y.n * blocks, height), in_place)
    pixels = plan.table((strips.rows, w if finish.pooled else phase[0] * y.w), (w, phase[1]))
    target = Target(y.data, y.pitch, y.c, y.h * y.w, phase[0] * y.w, pixels)
    split = Split(y.n * strips.per_image, blocks, per_block, blocks > 1)
    finish = with_moments(finish, split.parts, y.c)
    scratch = _staged_floats(strips) + finish.pooled * strips.rows * w * bank.width
    run = _run_in(g, bank, strips.patch)
    product = tile(bank.width, g.filters.lanewise, Runs(columns=run))
    arguments = product, x, strips, bank, target, finish, split, _BANK_BLOCK // bank.width // run * run
    plan.launch(direct.convolve, split.parts * blocks, *arguments, scratch=scratch)
    return finish


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: Any) -> None:
    if g.pointwise:
        x, dy = _column(x), _column(dy)
        g = replace(g, output=(dy.h, 1))
    bank, (h, w) = g.filters.bank(gradient), g.output
    blocks, per_block = _panel_blocks(plan, bank, dy.n * h * w // _FEW_PIXELS)
    pixels = min(_GRADIENT_ROWS // bank.width, _STRIP_BESIDE_LARGE_BANK // g.staged_channels)
    per_image = ceil_div(h, max(pixels // w, ceil_div(64, w)))
    rows = ceil_div(h, per_image)
    strips = _strips(plan, g, x, ceil_div(h, rows), rows, g.pointwise and (x.pitch % _CLASHING_PITCH > 0 or h <= 8))
    parts = 1 if blocks >= plan.threads else min(dy.n * strips.per_image, ceil_div(2 * plan.threads, blocks))
    with summed_parts(plan, gradient, parts) as target:
        product = tile(bank.width, g.filters.lanewise, Runs(rows=_run_in(g, bank, strips.patch)))
        arguments = product, x, strips, bank._replace(data=target), dy
        split, counting = Split(parts, blocks, per_block, False), plan.table((bank.taps * bank.channels, 1))
        scratch = _staged_floats(strips) + (rows * w + 1) * bank.width
        plan.launch(direct.weight_gradient, parts * blocks, *arguments, split, counting, parts == 1, scratch=scratch)


def turned_filters(plan: Plan, filters: Filters, weights: Any, taps: list[int]) -> tuple[Filters, Any]:
    turned = Filters(filters.groups, filters.channels, filters.filters, len(taps))
    bank = turned.bank(temporary(turned.size))
    arguments = filters.bank(weights), bank, plan.integers(taps), filters.lanewise
    plan.launch(packed_weights.transpose_bank, bank.groups * bank.panels, *arguments)
    return turned, bank.data


class _Phase(NamedTuple):
    """Along one axis, the input pixels first, first + stride, ... and the taps that reach them, last tap first."""

    first: int
    pixels: int
    taps: list[int]
    padding: int
    dilation: int


def _phases(g: Geometry, axis: int, side: int) -> list[_Phase]:
    size, stride, padding, dilation = g.size[axis], g.stride[axis], g.padding[axis], g.dilation[axis]
    phases = []
    for first in range(min(stride, side)):
        taps = [tap for tap in reversed(range(size)) if (first + padding - tap * dilation) % stride == 0]
        starts = [(first + padding - tap * dilation) // stride for tap in taps] or [0]
        step = starts[1] - starts[0] if len(starts) > 1 else 1
        phases.append(_Phase(first, ceil_div(side - first, stride), taps, -starts[0], step))
    return phases


def reaches_every_pixel(g: Geometry, x: TensorView) -> bool:
    return all(phase.taps for axis, side in enumerate((x.h, x.w)) for phase in _phases(g, axis, side))


def data_gradient(plan: Plan, g: Geometry, dy: TensorView, weights: Any, dx: TensorView, accumulate: bool) -> None:
    """One stride-1 convolution of dy for each phase of the stride. Leaves alone the phases that no tap reaches."""
    if g.pointwise and dy.n * dy.h * dy.w <= _FEW_PIXELS:
        _dense_data_gradient(plan, g.filters, dy, weights, dx, accumulate)
        return
    if 2 * dx.c <= LANES and dx.pitch == dx.c and _is_plain_window(g):
        _scattered_data_gradient(plan, g, dy, weights, dx, accumulate)
        return
    for down in _phases(g, 0, dx.h):
        for across in _phases(g, 1, dx.w):
            if taps := [i * g.size[1] + j for i in down.taps for j in across.taps]:
                filters, turned = turned_filters(plan, g.filters, weights, taps)
                size, padding = (len(down.taps), len(across.taps)), (down.padding, across.padding)
                dilation, output = (down.dilation, across.dilation), (down.pixels, across.pixels)
                phase = Geometry(filters, size, (1, 1), padding, dilation, output)
                target = dx._replace(data=dx.data + (down.first * dx.w + across.first) * dx.pitch)
                convolve(plan, phase, dy, turned, target, plain_finish(accumulate), g.stride)


def _is_plain_window(g: Geometry) -> bool:
    return g.size[1] > 1 and g.padding == (0, 0) and g.dilation == (1, 1) and g.filters.groups == 1


def _scattered_data_gradient(
    plan: Plan, g: Geometry, dy: TensorView, weights: Any, dx: TensorView, accumulate: bool
) -> None:
    by_rows = Filters(1, dy.c, g.size[1] * dx.c, g.size[0])  # the same memory, with each row of taps as one tap
    filters, turned = turned_filters(plan, by_rows, weights, list(range(g.size[0])))
    bank = filters.bank(turned)
    tables = plan.table((dy.h, dy.w * dy.pitch)), plan.table((dy.h, g.stride[0] * dx.w)), plan.table((dy.c, 1))
    plan.launch(direct.scatter_gradient, dy.n, tile(bank.width), dy, bank, dx, g.stride[1], *tables, accumulate)


def _dense_data_gradient(
    plan: Plan, filters: Filters, dy: TensorView, weights: Any, dx: TensorView, accumulate: bool
) -> None:
    bank, turned = filters.bank(weights), Filters(filters.groups, filters.channels, filters.filters, 1).bank(None)
    pixels = dy.n * dy.h * dy.w
    tables = plan.table((pixels, dy.pitch)), plan.table((max(pixels, bank.width), 1))
    arguments = tile(turned.width), dy, bank, dx, *tables, accumulate
    plan.launch(
        packed_weights.dense_data_gradient, bank.groups * turned.panels, *arguments, scratch=bank.width * turned.width
    )
