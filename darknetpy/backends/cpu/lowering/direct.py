"""Plan the indirect GEMM convolutions: their strips, offset tables, cache blocking and jobs."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels import direct, packed_weights
from darknetpy.backends.cpu.kernels.direct import Destination, Routines, Typed
from darknetpy.backends.cpu.kernels.epilogue import Stages
from darknetpy.backends.cpu.kernels.gemm import JobGrid, PackedWeights
from darknetpy.backends.cpu.kernels.strips import (
    ROW_GROUP,
    Packing,
    Source,
    Strips,
    pack_panel,
    pack_pixels,
    pack_windows,
)
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, is_large
from darknetpy.backends.cpu.lowering.epilogue import Epilogue, partial_gradients
from darknetpy.backends.cpu.microkernel import Operands, Runs, block_height, get_microkernel
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import NO_VIEW, NULL, Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.graph.graph import ceil_div
from darknetpy.graph.ops import Pair
from darknetpy.jit.kinds import Kind, kind_of
from darknetpy.jit.target import LANES, TARGET

# Block sizes in floats, chosen to fit the L2 cache together.
_STRIP = TARGET.fitted(24 << 10)
_STRIP_WITH_LARGE_WEIGHTS = TARGET.fitted(64 << 10)
_WEIGHT_BLOCK = TARGET.fitted(96 << 10)
_GRADIENT_ROWS = 8 << 10  # for the L1 cache, which has 32 kB or more everywhere
_ALIASING_PITCH = 256  # pixels this far apart fall into the same few cache sets
_FEW_PIXELS = 256
# Below these, pairing costs more than it saves.
_MIN_PAIRED_DEPTH, _MIN_PAIRED_COLUMNS, _MIN_PAIRED_PIXELS = 64, 48, 48
_MIN_BFLOAT16_DEPTH = 16  # for the net's own input, which has to be rounded first
_MIN_ROUNDED_DEPTH = 64  # for a float32 tensor inside the net; in a shorter sum, its rounding errors would show
_MAX_HALVES_IMAGES = 4  # With so few, reading a dense layer's weights takes longer than even float32 multiplies.
# What the microkernel reads without packing.
_READABLE = {(Kind.FLOATS, Operands.FLOAT32), (Kind.FLOATS, Operands.HALVES), (Kind.BFLOATS, Operands.BFLOAT16)}
_RUNS = (6, 5)  # only those of common windows, since each length compiles its own microkernels


@dataclass(frozen=True)
class Geometry:
    filters: Filters
    size: Pair
    stride: Pair
    padding: Pair  # top and left
    dilation: Pair
    output: Pair
    planar: bool = False  # the input is NCHW, given as a view of one channel

    @property
    def pointwise(self) -> bool:
        plain = self.size == self.stride == (1, 1) and self.padding == (0, 0)
        return plain and not self.planar and not self.filters.depthwise

    @property
    def strip_channels(self) -> int:
        return LANES if self.filters.depthwise else self.filters.channels


def _column(x: TensorView) -> TensorView:
    """View all pixels as one column, so that strips can have any length."""
    return x._replace(n=1, h=x.n * x.h * x.w, w=1)


def _source(x: TensorView) -> Source:
    return Source(*x, 0, False) if x.data is NULL else Source(*x, x.data.dtype.itemsize, is_large(x))


def _strips(plan: Plan, g: Geometry, x: TensorView, per_image: int, rows: int, in_place: bool) -> Strips:
    (h, w), channels = g.output, g.strip_channels
    span, reach = (dilation * (size - 1) + 1 for size, dilation in zip(g.size, g.dilation, strict=True))
    width, planes = (w - 1) * g.stride[1] + reach, channels if g.planar else 1
    spacing = 0 if channels * g.stride[1] % _ALIASING_PITCH else LANES
    pitch = x.pitch if in_place or g.planar else channels + spacing
    size = 0 if in_place else ((rows - 1) * g.stride[0] + span) * width * pitch + LANES
    pixels = plan.table((rows, g.stride[0] * width * pitch), (w, g.stride[1] * pitch))
    taps = (g.size[0], g.dilation[0] * width * pitch), (g.size[1], g.dilation[1] * pitch)
    patch = plan.table(*taps, (g.filters.channels, size if g.planar else 1))
    packing = width, pitch, planes, size, channels // planes, g.filters.taps
    return Strips(h, w, rows, per_image, g.stride[0], span, *g.padding, *packing, pixels, patch)


def _strip_floats(strips: Strips) -> int:
    """Return the room for a packed strip, which is written a vector, or a group of pixels, at a time."""
    return round_up(strips.planes * strips.size + ROW_GROUP * strips.pitch * (strips.size > 0), LANES) + LANES


def _operands(plan: Plan, g: Geometry, x: TensorView, pixels: int, prepack: bool = False) -> Operands:
    """Weights that are paired only once pay with any number of pixels, since there is half as much to read."""
    depth, columns = g.filters.taps * g.filters.channels, g.filters.taps * g.filters.filters
    reused = prepack or pixels >= _MIN_PAIRED_PIXELS
    if plan.bfloat16 and not g.filters.depthwise:
        pays = reused and depth >= (_MIN_BFLOAT16_DEPTH if g.planar else _MIN_ROUNDED_DEPTH)
        return Operands.BFLOAT16 if pays or kind_of(x.data) is Kind.BFLOATS else Operands.FLOAT32
    large = depth >= _MIN_PAIRED_DEPTH and columns >= _MIN_PAIRED_COLUMNS
    pays = plan.pairs and large and reused and not g.planar and g.filters.channels % LANES == 0
    return Operands.INT16 if pays else Operands.FLOAT32


def _adjacent_pairs(patch: np.ndarray) -> np.ndarray:
    """Group the indices of a window's values into pairs of neighbours in memory. One that is left alone gets -1."""
    order = np.argsort(patch, kind="stable")
    starts_run = np.diff(patch[order], prepend=patch.min() - 2) != 1
    position = np.arange(len(order)) - np.maximum.accumulate(np.where(starts_run, np.arange(len(order)), 0))
    partners = np.append(np.where(starts_run, -1, order)[1:], -1)
    return np.stack([order, partners], axis=1)[position % 2 == 0]


class _Paired(NamedTuple):
    """Weights as 16-bit operands, with a pair in each row."""

    data: Any
    panel_rows: int  # from one panel to the next
    patch: np.ndarray  # the offset in a window of what each row multiplies


def _as_integers(plan: Plan, packed: PackedWeights, patch: np.ndarray, prepack: bool) -> _Paired:
    panels, patch = packed.groups * packed.panels, np.add.outer(patch[:: packed.channels], range(packed.channels // 2))
    target = plan.derived(packed.data, Operands.INT16, panels * (patch.size + 1) * packed.width, prepack)
    plan.launch(packed_weights.pair_weights, panels, packed, target, prepack=prepack)
    return _Paired(target, patch.size + 1, patch.ravel())


def _as_bfloat16(plan: Plan, packed: PackedWeights, patch: np.ndarray, prepack: bool) -> _Paired:
    panels, rows = packed.groups * packed.panels, _adjacent_pairs(patch)
    if np.array_equal(rows.ravel(), np.arange(len(patch))) and plan.take_halves(packed.data):
        return _Paired(packed.data, len(patch), patch[::2])
    target = plan.derived(packed.data, rows.tobytes(), panels * len(rows) * packed.width, prepack)
    plan.launch(packed_weights.round_weights, panels, packed, plan.integers(rows), len(rows), target, prepack=prepack)
    return _Paired(target, len(rows), patch[rows[:, 0]])


def _run_length(g: Geometry, packed: PackedWeights, patch: np.ndarray) -> int:
    """Return the run length to use. Runs pay only with one load per FMA, as in AVX-512's narrowest microkernel."""
    if TARGET.name != "avx512" or packed.width > LANES or g.filters.depthwise or g.size[1] == 1:
        return 1
    return next((run for run in _RUNS if len(patch) % run == 0 and (np.diff(patch.reshape(-1, run)) == 1).all()), 1)


def _panel_blocks(plan: Plan, packed: PackedWeights, max_parts: int, values_per_float: int = 1) -> tuple[int, int]:
    """Return (blocks, panels per block): blocks fit the cache, and feed the threads if the pixels are too few."""
    panels = packed.groups * packed.panels
    fitting = max(1, values_per_float * _WEIGHT_BLOCK // (packed.taps * packed.channels * packed.width))
    if panels <= fitting and max_parts >= plan.threads:
        return 1, panels
    return plan.partition(panels, fitting)


def convolve(
    plan: Plan,
    g: Geometry,
    x: TensorView,
    weights: Any,
    y: TensorView,
    epilogue: Epilogue,
    prepack: bool = False,
    phase: Pair = (1, 1),
    repeats: int = 1,
) -> Epilogue:
    """Plan a convolution into every `phase`-th pixel of y. Return the epilogue, with any moments that it asked for."""
    flat = g.pointwise and not epilogue.pooled and phase == (1, 1) and g.output == (x.h, x.w)
    is_dense = flat and g.output == (1, 1)
    if flat:
        x, y = _column(x), _column(y)
        g = replace(g, output=(y.h, 1))
    packed, (h, w) = g.filters.packed(weights), g.output
    operands, mr = _operands(plan, g, x, y.n * h * w, prepack), block_height(packed.width)
    if operands is Operands.INT16 and is_dense and y.h <= _MAX_HALVES_IMAGES and plan.take_halves(weights):
        operands = Operands.HALVES  # Integers would need a copy, and a dense layer can be most of a model.
    packing, paired = Packing(kind_of(x.data), operands, flat), operands is not Operands.FLOAT32
    in_place = flat and (packing.source, operands) in _READABLE and packed.channels % (1 + paired) == 0
    blocks, per_block = _panel_blocks(plan, packed, y.n * h * w // mr, 1 + paired)
    floats_per_pixel = g.strip_channels * g.stride[0] * g.stride[1] + packed.width
    floats = (_STRIP_WITH_LARGE_WEIGHTS if blocks > 1 else _STRIP) << (operands is Operands.BFLOAT16)
    rows, height = (
        max(floats // (floats_per_pixel * w), ceil_div(8 * mr, w)),
        2 if epilogue.pooled else mr if flat else 1,
    )
    strips = _strips(plan, g, x, *plan.partition(h, rows, y.n * blocks, height), in_place)
    run, depth_block = 1, len(strips.patch)  # A paired panel is not split into blocks, since its scales follow it.
    if paired:
        pair = _as_integers if operands is Operands.INT16 else _as_bfloat16
        data, panel_rows, patch = pair(plan, packed, strips.patch, prepack)
        packed = packed._replace(data=data, taps=1, channels=len(patch))
        strips = strips._replace(patch=plan.integers(patch))
    else:
        run, panel_rows = _run_length(g, packed, strips.patch), len(strips.patch)
        depth_block = _WEIGHT_BLOCK // packed.width // run * run
    grid = JobGrid(y.n * strips.per_image, blocks, per_block, blocks > 1)
    epilogue = epilogue.with_moments(grid.parts, y.c // repeats)
    stages, typed = epilogue.stages(y), Typed(kind_of(y.data))
    stages = stages._replace(output=Kind.FLOATS) if epilogue.pooled else stages
    multiplying = packed.width, operands, g.filters.depthwise, Runs(columns=run)
    routines = Routines(
        0 if in_place else pack_windows.address(packing),
        get_microkernel(*multiplying, Stages(stages.output)).address if depth_block < len(strips.patch) else 0,
        direct.pool_rows.address(typed) if epilogue.pooled else 0,
        direct.strip_moments.address(typed) if epilogue.has_moments else 0,
    )
    pixels = plan.table((strips.rows, w if epilogue.pooled else phase[0] * y.w), (w, phase[1]))
    views = _source(y), _source(epilogue.residual or NO_VIEW)
    target = Destination(*views, y.h * y.w, phase[0] * y.w, pixels, epilogue.accumulate, epilogue.moments, repeats)
    scales_at = _strip_floats(strips)
    unpooled_at = scales_at + (round_up(strips.size // strips.pitch, LANES) + LANES) * (operands is Operands.INT16)
    scratch = unpooled_at + (strips.rows * w * packed.width + LANES) * epilogue.pooled
    arguments = (
        get_microkernel(*multiplying, stages),
        routines,
        _source(x),
        strips,
        packed,
        target,
        epilogue.coefficients,
    )
    sizes = grid, panel_rows, depth_block, scales_at, unpooled_at
    plan.launch(direct.convolve, grid.parts * blocks, *arguments, *sizes, scratch=scratch)
    return epilogue


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: Any) -> None:
    if g.pointwise:
        x, dy = _column(x), _column(dy)
        g = replace(g, output=(dy.h, 1))
    packed, (h, w) = g.filters.packed(gradient), g.output
    blocks, per_block = _panel_blocks(plan, packed, dy.n * h * w // _FEW_PIXELS)
    pixels = min(_GRADIENT_ROWS // packed.width, _STRIP_WITH_LARGE_WEIGHTS // g.strip_channels)
    operands = _operands(plan, g, x, min(h * w, max(pixels, 64)))
    if operands is Operands.INT16 and g.filters.filters < _MIN_PAIRED_COLUMNS:
        operands = Operands.FLOAT32
    paired, packing = operands is not Operands.FLOAT32, Packing(kind_of(x.data), operands, g.pointwise)
    per_image = ceil_div(h, max((pixels << (operands is Operands.BFLOAT16)) // w, ceil_div(64, w)))
    rows = round_up(ceil_div(h, per_image), 1 + paired)
    is_readable = packing.source is Kind.FLOATS and not paired
    in_place = g.pointwise and is_readable and (x.pitch % _ALIASING_PITCH > 0 or h <= 8)
    strips = _strips(plan, g, x, ceil_div(h, rows), rows, in_place)
    runs = Runs(rows=_run_length(g, packed, strips.patch) if operands is not Operands.INT16 else 1)
    if operands is Operands.BFLOAT16:  # Each value has become a word, and the microkernel counts in halves of these.
        strips = strips._replace(pixels=plan.integers(2 * strips.pixels), patch=plan.integers(2 * strips.patch))
    packers = 0 if in_place else pack_pixels.address(packing), pack_panel.address(Packing(kind_of(dy.data), operands))
    panel_at = _strip_floats(strips)
    spare_at = panel_at + (rows * w + 2) * packed.width
    scratch = spare_at + (max(len(strips.patch), panel_at // 2) + LANES) * paired
    parts = 1 if blocks >= plan.threads else min(dy.n * strips.per_image, ceil_div(2 * plan.threads, blocks))
    with partial_gradients(plan, gradient, parts) as target:
        ukernel = get_microkernel(packed.width, operands, g.filters.depthwise, runs)
        arguments = ukernel, *packers, _source(x), strips, packed._replace(data=target), _source(dy)
        grid, iota = JobGrid(parts, blocks, per_block, False), plan.table((packed.taps * packed.channels, 1))
        sizes = grid, iota, parts == 1, panel_at, spare_at
        plan.launch(direct.weight_gradient, parts * blocks, *arguments, *sizes, scratch=scratch)


def transposed_filters(plan: Plan, filters: Filters, weights: Any, taps: list[int]) -> tuple[Filters, Any]:
    transposed = Filters(filters.groups, filters.channels, filters.filters, len(taps))
    packed = transposed.packed(temporary(transposed.size))
    arguments = filters.packed(weights), packed, plan.integers(taps), filters.depthwise
    plan.launch(packed_weights.transpose_weights, packed.groups * packed.panels, *arguments)
    return transposed, packed.data


class _Phase(NamedTuple):
    """The input pixels first, first + stride, ... along one axis, and the taps that reach them, last tap first."""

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
    """Plan dx as one stride-1 convolution of dy per phase of the stride. Phases that no tap reaches are not written."""
    are_floats = kind_of(dy.data) is kind_of(dx.data) is Kind.FLOATS
    if are_floats and g.pointwise and dy.n * dy.h * dy.w <= _FEW_PIXELS:
        _dense_gradient(plan, g, dy, weights, dx, accumulate)
        return
    plain = g.size[1] > 1 and g.padding == (0, 0) and g.dilation == (1, 1) and g.filters.groups == 1
    if are_floats and plain and 2 * dx.c <= LANES and dx.pitch == dx.c:
        _col2im_gradient(plan, g, dy, weights, dx, accumulate)
        return
    for down in _phases(g, 0, dx.h):
        for across in _phases(g, 1, dx.w):
            if taps := [i * g.size[1] + j for i in down.taps for j in across.taps]:
                filters, transposed = transposed_filters(plan, g.filters, weights, taps)
                size, padding = (len(down.taps), len(across.taps)), (down.padding, across.padding)
                dilation, output = (down.dilation, across.dilation), (down.pixels, across.pixels)
                phase = Geometry(filters, size, (1, 1), padding, dilation, output)
                target = dx._replace(data=dx.data + (down.first * dx.w + across.first) * dx.pitch)
                convolve(plan, phase, dy, transposed, target, Epilogue(accumulate=accumulate), phase=g.stride)


def _col2im_gradient(plan: Plan, g: Geometry, dy: TensorView, weights: Any, dx: TensorView, accumulate: bool) -> None:
    by_rows = Filters(1, dy.c, g.size[1] * dx.c, g.size[0])  # the same memory, with each row of taps as one tap
    filters, transposed = transposed_filters(plan, by_rows, weights, list(range(g.size[0])))
    packed = filters.packed(transposed)
    tables = plan.table((dy.h, dy.w * dy.pitch)), plan.table((dy.h, g.stride[0] * dx.w)), plan.table((dy.c, 1))
    arguments = get_microkernel(packed.width), dy, packed, dx, g.stride[1], *tables, accumulate
    plan.launch(direct.scatter_gradient, dy.n, *arguments)


def _dense_gradient(plan: Plan, g: Geometry, dy: TensorView, weights: Any, dx: TensorView, accumulate: bool) -> None:
    packed, pixels = g.filters.packed(weights), dy.n * dy.h * dy.w
    transposed = Filters(packed.groups, packed.channels, packed.filters, 1).packed(None)
    tables = plan.table((pixels, dy.pitch)), plan.table((max(pixels, packed.width), 1))
    arguments = get_microkernel(transposed.width), dy, packed, dx, *tables, accumulate
    jobs, scratch = packed.groups * transposed.panels, packed.width * transposed.width
    plan.launch(packed_weights.dense_data_gradient, jobs, *arguments, scratch=scratch)
