"""Decide when to use Winograd's algorithm, and plan its tile groups, channel blocks and jobs."""

from typing import Any

from darknetpy.backends.cpu.kernels import winograd
from darknetpy.backends.cpu.kernels import winograd_transforms as transforms
from darknetpy.backends.cpu.kernels.gemm import JobGrid, PackedWeights
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.kernels.winograd import STAGED_CHANNELS, Tiles, Transformed, TransformedFilters
from darknetpy.backends.cpu.kernels.winograd_algorithms import BY_STRIDE, FILTER_ROWS, TILE
from darknetpy.backends.cpu.kernels.winograd_transforms import FILTER_PLANES, MAX_PAIRED_BLOCK, Inputs, Tiled
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.lowering.epilogue import Epilogue, partial_gradients
from darknetpy.backends.cpu.lowering.tiling import Tiling, best_tiling
from darknetpy.backends.cpu.microkernel import Operands, get_microkernel
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.kinds import kind_of
from darknetpy.jit.target import LANES, TARGET

_MIN_CHANNELS = 16
_MIN_STRIDED_WEIGHTS = 32 * 64  # channels * filters; below this, the transforms cost more than stride 2 can save
_FILTER_TRANSFORM_COST = 200  # in multiply-adds
_LARGE_WEIGHTS = 256 * 256  # channels * filters; from this size, each job transforms its filters in the cache
_SMALL_GRADIENT = 64 * 64  # channels * filters; up to this size, each weight gradient job transforms its own tiles
_GROUP_FLOATS = TARGET.fitted(96 << 10)  # of a job's own tiles and their products
_CACHED_FILTERS = TARGET.fitted(128 << 10)  # floats
_FEW_TILES = 64  # Threads then divide the filters, and not the tiles.
_LARGE_WEIGHTS_TILES = 48
_LARGE_WEIGHTS_BLOCK = 32
_PAIRED_BLOCK = 64
_PAIRED_TILES = 96
_MIN_PAIRED_WEIGHTS = 16 * 16  # channels * filters; below this, pairing costs more than it saves
_MIN_PAIRED_GRADIENT = 32 * 64
_GRADIENT_BLOCK = 64
_GRADIENT_TILES = 128
_GRADIENT_TILES_IN_SCRATCH = 24


def suits(g: Geometry, batch: int) -> bool:
    filters, stride = g.filters, g.stride[0]
    plain = g.size == (3, 3) and g.stride in ((1, 1), (2, 2)) and g.dilation == (1, 1) and filters.groups == 1
    aligned = all(count >= _MIN_CHANNELS and count % LANES == 0 for count in (filters.channels, filters.filters))
    if (
        not plain
        or not aligned
        or g.planar
        or (stride > 1 and filters.channels * filters.filters < _MIN_STRIDED_WEIGHTS)
    ):
        return False
    tiles = batch * ceil_div(g.output[0], TILE) * ceil_div(g.output[1], TILE)
    return BY_STRIDE[stride].planes * tiles + _FILTER_TRANSFORM_COST < 0.8 * 9 * batch * g.output[0] * g.output[1]


def _tiles(plan: Plan, g: Geometry, tiling: Tiling, per_group: int) -> Tiles:
    zeros = plan.constant(0.0, max(g.filters.channels, g.filters.filters))
    return Tiles(
        0, tiling.total, per_group, tiling.total, BY_STRIDE[g.stride[0]].planes, plan.integers(tiling.needed), zeros
    )


def _layout(plan: Plan, inputs: Inputs, x: Tiled, channels: int, block: int, tiles: Tiles, rows: int) -> Transformed:
    """Lay out planes with this many rows. The extra vector keeps planes out of each other's cache sets."""
    pitch, scales_pitch = block // 2 if inputs.paired else block, transforms.scales_pitch(tiles.planes) * inputs.paired
    plane = round_up(rows * pitch, LANES) + LANES
    sizes = pitch, plane, round_up(tiles.planes * plane + tiles.per_group * scales_pitch, LANES), scales_pitch
    offsets = plan.table((tiles.per_group, pitch))
    return Transformed(transforms.transform_inputs.address(inputs), x, channels, block, *sizes, NULL, offsets)


def _group_floats(x: Transformed) -> int:
    return ceil_div(x.channels, x.block) * x.block_floats


def _shared(plan: Plan, x: Transformed, tiles: Tiles) -> Transformed:
    groups = ceil_div(tiles.end - tiles.first, tiles.per_group)
    x = x._replace(shared=temporary(groups * _group_floats(x)))
    jobs, per_job = plan.partition(tiles.per_group, 16, groups)
    plan.launch(winograd.transform_tiles, groups * jobs, x, tiles, per_job)
    return x


def _without_sharing(plan: Plan, groups: int, panels: int) -> JobGrid | None:
    """Return a grid whose jobs each transform their own tiles, if it balances the threads and repeats little work.

    Transformed tiles are several times as large as the pixels, and slow to pass between cores on different dies.
    """
    blocks, per_block = plan.partition(panels, panels, groups)
    is_balanced = panels % blocks == 0 and groups * blocks % plan.threads == 0
    return JobGrid(groups, blocks, per_block, True) if is_balanced and 2 * (blocks - 1) <= panels else None


def _filters(
    plan: Plan, packed: PackedWeights, stride: int, block: int, paired: bool, kept: bool, prepack: bool
) -> TransformedFilters:
    # Kept filters do not mind halved weights, and a direct convolution on a smaller input would otherwise halve them
    # and join them for each image.
    halved = paired and plan.bfloat16 and plan.take_halves(packed.data) and not kept
    rows, layout = BY_STRIDE[stride].filter_rows, (stride, block, paired, halved)
    plane_of = plan.integers([down * FILTER_ROWS + across for down in rows for across in rows])
    jobs = packed.panels * ceil_div(packed.channels, block)
    plane = (block // 2 + 1 if paired else block) * packed.width + LANES
    routine = transforms.transform_filter_block.address(transforms.FilterFormat(stride, paired, halved, plane))
    data = plan.derived(packed.data, layout, jobs * FILTER_PLANES * plane, prepack) if kept else NULL
    steps = plan.derived(packed.data, layout, jobs * packed.width, prepack) if paired else NULL
    filters = TransformedFilters(routine, data, steps, plane, plane_of, halved)
    if kept or paired:
        find_steps = transforms.filter_block_steps.address(transforms.Steps(stride, halved)) if paired else 0
        plan.launch(winograd.prepare_filters, jobs, packed, block, find_steps, filters, prepack=prepack)
    return filters


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, epilogue: Epilogue, prepack: bool
) -> Epilogue:
    """Plan a convolution. With `prepack`, the transformed filters may be kept until the weights change."""
    packed, stride, planes = g.filters.packed(weights), g.stride[0], BY_STRIDE[g.stride[0]].planes
    paired = plan.pairs and packed.channels * packed.filters >= _MIN_PAIRED_WEIGHTS
    # A tile of a canvas can span two images. In inference, one image must not set the scale of the other's pairs.
    tiling = best_tiling(g, y.n, canvas=not (paired and prepack), short=True, pooled=epilogue.pooled)
    ukernel = get_microkernel(packed.width, Operands.INT16 if paired else Operands.FLOAT32)
    is_large = packed.channels * packed.filters >= _LARGE_WEIGHTS or tiling.total <= _FEW_TILES
    if is_large:
        most = (_PAIRED_TILES if paired else _LARGE_WEIGHTS_TILES) * FILTER_PLANES // planes
        groups, per_group = plan.partition(tiling.total, most + ukernel.mr, packed.panels)
        block, grid = _PAIRED_BLOCK if paired else _LARGE_WEIGHTS_BLOCK, _without_sharing(plan, groups, packed.panels)
    else:
        fitting = max(_GROUP_FLOATS // (planes * ((packed.channels >> paired) + packed.width)), 2 * ukernel.mr)
        groups, per_group = plan.partition(tiling.total, fitting, multiple=ukernel.mr)
        block, grid = MAX_PAIRED_BLOCK, JobGrid(groups, 1, packed.panels, False)
    tiles, block = _tiles(plan, g, tiling, per_group), min(block, packed.channels)
    source = tiling.inputs(plan, x, g.padding)
    inputs = _layout(plan, Inputs(kind_of(x.data), stride, False, paired), source, x.c, block, tiles, per_group)
    kept = not is_large or (prepack and packed.channels * packed.filters < _LARGE_WEIGHTS)
    filters = _filters(plan, packed, stride, block, paired, kept, prepack)
    own_floats = _group_floats(inputs) if grid else 0
    if not grid:
        inputs, grid = _shared(plan, inputs, tiles), JobGrid(groups, packed.panels, 1, True)
    if epilogue.accumulate:
        epilogue = epilogue._replace(residual=y)
    epilogue, side = epilogue.with_moments(groups, y.c), TILE // 2 if epilogue.pooled else TILE
    outputs = transforms.Outputs(stride, epilogue.stages(y), epilogue.pooled, epilogue.has_moments)
    targets = (tiling.outputs(plan, view, side) for view in (y, epilogue.residual or y))
    results = transforms.restore_outputs.address(outputs), (*targets, epilogue.coefficients), epilogue.moments
    scratch = planes * (per_group * packed.width + LANES) + own_floats
    scratch += FILTER_PLANES * filters.plane * (not kept)
    streams_weights = is_large or FILTER_PLANES * (packed.channels >> paired) * packed.filters > _CACHED_FILTERS
    arguments = ukernel, inputs, tiles, packed, filters, *results, grid, plan.table((max(per_group, block), 1))
    plan.launch(winograd.convolve_tiles, groups * grid.blocks, *arguments, streams_weights, scratch=scratch)
    return epilogue


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: Any) -> None:
    packed, tiling = g.filters.packed(gradient), best_tiling(g, dy.n)
    block, is_small = min(packed.channels, _GRADIENT_BLOCK), packed.channels * packed.filters <= _SMALL_GRADIENT
    paired = plan.pairs and packed.channels * packed.filters >= _MIN_PAIRED_GRADIENT
    count, jobs = tiling.total, ceil_div(packed.channels, block) * packed.panels
    groups = ceil_div(count, _GRADIENT_TILES_IN_SCRATCH << paired if is_small else _GRADIENT_TILES)
    tiles = _tiles(plan, g, tiling, ceil_div(count, groups))
    rows = ceil_div(tiles.per_group, 2) + 1 if paired else tiles.per_group  # the last one has the scales
    source, given = tiling.inputs(plan, x, g.padding), tiling.outputs(plan, dy)
    inputs = _layout(plan, Inputs(kind_of(x.data), 1), source, x.c, block, tiles, rows)
    outputs = _layout(plan, Inputs(kind_of(dy.data), 1, True), given, dy.c, packed.width, tiles, rows)
    sums = tiles.planes * (block * packed.width + LANES)
    staging = tiles.planes * (tiles.per_group * STAGED_CHANNELS + LANES) * paired
    ukernel = get_microkernel(packed.width, Operands.INT16 if paired else Operands.FLOAT32)
    restore, iota = transforms.restore_filter_block.address(()), plan.table((block, 1))

    def launch(v: Transformed, m: Transformed, tiles: Tiles, target: Any, parts: int, scratch: int) -> None:
        arguments = ukernel, v, m, tiles, packed._replace(data=target), restore, parts, iota, parts == 1
        plan.launch(winograd.weight_gradient_tiles, parts * jobs, *arguments, scratch=scratch)

    if is_small or jobs < plan.threads:
        parts = min(ceil_div(count, tiles.per_group), 2 * plan.threads)
        with partial_gradients(plan, gradient, parts) as target:
            launch(inputs, outputs, tiles, target, parts, sums + inputs.block_floats + outputs.block_floats + staging)
        return
    for first in range(0, count, tiles.per_group):  # a group at a time, so that it stays in the last-level cache
        group = tiles._replace(first=first, end=min(count, first + tiles.per_group))
        v, m = (each._replace(shared=temporary(_group_floats(each))) for each in (inputs, outputs))
        blocks = ceil_div(packed.channels, block) + packed.panels
        plan.launch(winograd.transform_gradient_operands, blocks, v, m, group, paired, scratch=staging)
        launch(v, m, group, gradient, 1, sums)
