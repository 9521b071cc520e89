"""Decide when to use Winograd's algorithm, and plan its tile groups, channel blocks and jobs."""

from typing import Any

from darknetpy.backends.cpu.kernels import winograd
from darknetpy.backends.cpu.kernels.activations import LEAKY_RELU
from darknetpy.backends.cpu.kernels.gemm import Epilogue, JobGrid, PackedWeights
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.kernels.winograd import PLANES, Tiles, Transformed, filter_plane
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.lowering.epilogue import partial_gradients, with_moments
from darknetpy.backends.cpu.microkernel import get_microkernel
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import aligned_zeros, round_up, temporary
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.target import LANES, TARGET

_MIN_CHANNELS = 16
_CANVAS_FRACTION = 0.97  # a canvas is slower to address, so it must cut the tiles to this fraction
_FILTER_TRANSFORM_COST = 200  # in multiply-adds
_LARGE_WEIGHTS = 256 * 256  # channels * filters; from this size, each job transforms its filters in the cache
_SMALL_GRADIENT = 64 * 64  # channels * filters; up to this size, each weight gradient job transforms its own tiles
_GROUP_FLOATS = TARGET.fitted(3 << 10)  # of one plane of a job's own tiles
_LARGE_WEIGHTS_TILES = 48
_LARGE_WEIGHTS_BLOCK = 32
_PAIRED_BLOCK = 128
_PAIRED_TILES = 96
_MIN_PAIRED_WEIGHTS = 64 * 64  # channels * filters; below this, pairing costs more than it saves
_GRADIENT_BLOCK = 64
_GRADIENT_TILES = 128
_GRADIENT_TILES_IN_SCRATCH = 24


def _tile_grid(output: tuple[int, int]) -> tuple[int, int]:
    return ceil_div(output[0], 4), ceil_div(output[1], 4)


def suits(g: Geometry, batch: int) -> bool:
    filters, (down, across) = g.filters, _tile_grid(g.output)
    plain = g.size == (3, 3) and g.stride == g.dilation == (1, 1) and filters.groups == 1 and not g.planar
    aligned = all(count >= _MIN_CHANNELS and count % LANES == 0 for count in (filters.channels, filters.filters))
    multiplies = PLANES * batch * down * across + _FILTER_TRANSFORM_COST
    return plain and aligned and multiplies < 0.8 * 9 * batch * g.output[0] * g.output[1]


def _tiles(plan: Plan, g: Geometry, batch: int, allow_canvas: bool = True) -> Tiles:
    """Return the tiling with the fewest tiles, not yet divided into groups."""
    (h, w), (down, across) = g.output, _tile_grid(g.output)
    zeros = plan.constant(0.0, max(g.filters.channels, g.filters.filters))
    choices = [Tiles(down, across, 0, 0, batch * down * across, 0, zeros)]
    for columns in range(1, batch + 1) if allow_canvas and g.padding == (1, 1) else ():
        down, across = _tile_grid((ceil_div(batch, columns) * (h + 1) - 1, columns * (w + 1) - 1))
        if down * across < _CANVAS_FRACTION * choices[0].end:
            choices.append(Tiles(down, across, columns, 0, down * across, 0, zeros))
    return min(choices, key=lambda tiles: tiles.end)


def _pairs_pay(plan: Plan, filters: Filters) -> bool:
    return plan.pairs and filters.channels * filters.filters >= _MIN_PAIRED_WEIGHTS


def _layout(
    plan: Plan, x: TensorView, side: int, padding: int, block: int, tiles: Tiles, paired: bool = False
) -> Transformed:
    """Lay out the planes, with room for scales. The extra vector keeps planes out of each other's cache sets."""
    pitch = block // 2 if paired else block
    rows = tiles.per_group * pitch
    plane = rows + (round_up(tiles.per_group, LANES) if paired else block if plan.pairs else 0) + LANES
    return Transformed(x, side, padding, block, plane, NULL, plan.table((tiles.per_group, pitch)), rows * paired)


def _staging_floats(x: Transformed) -> int:
    return PLANES * (x.block + 1) if x.scales else 0


def _group_floats(x: Transformed) -> int:
    return ceil_div(x.source.c, x.block) * PLANES * x.plane


def _shared(plan: Plan, x: Transformed, tiles: Tiles) -> Transformed:
    groups = ceil_div(tiles.end - tiles.first, tiles.per_group)
    x = x._replace(shared=temporary(groups * _group_floats(x)))
    jobs, per_job = plan.partition(tiles.per_group, 16, groups)
    plan.launch(winograd.transform_tiles, groups * jobs, x, tiles, per_job, scratch=_staging_floats(x))
    return x


def _transformed_filters(plan: Plan, packed: PackedWeights, block: int, paired: bool, prepack: bool) -> Any:
    jobs = packed.panels * ceil_div(packed.channels, block)
    target = (aligned_zeros if prepack else temporary)(jobs * PLANES * filter_plane(block, packed.width, paired))
    scratch = PLANES * filter_plane(block, packed.width, False) if paired else 0
    plan.launch(winograd.transform_filters, jobs, packed, block, paired, target, scratch=scratch, prepack=prepack)
    return target


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, epilogue: Epilogue, prepack: bool
) -> Epilogue:
    """Plan a convolution. With `prepack`, the transformed filters may be kept until the weights change."""
    plain = epilogue.post_op.activation == LEAKY_RELU and epilogue.residual is NULL and not epilogue.pooled
    paired = _pairs_pay(plan, g.filters) and g.filters.channels % (2 * LANES) == 0
    # A tile of a canvas can span two images. In inference, one image must not set the scale of the other's pairs.
    packed, tiles = g.filters.packed(weights), _tiles(plan, g, y.n, allow_canvas=plain and not (paired and prepack))
    ukernel, count = get_microkernel(packed.width, paired=paired), tiles.end
    if packed.channels * packed.filters >= _LARGE_WEIGHTS or count <= _LARGE_WEIGHTS_TILES:
        most = _PAIRED_TILES if paired else _LARGE_WEIGHTS_TILES
        groups, per_group = plan.partition(count, most + ukernel.mr, packed.panels)
        tiles, block = tiles._replace(per_group=per_group), _PAIRED_BLOCK if paired else _LARGE_WEIGHTS_BLOCK
        inputs = _shared(plan, _layout(plan, x, 6, g.padding[0], min(block, packed.channels), tiles, paired), tiles)
        filters = _transformed_filters(plan, packed, inputs.block, paired, prepack) if paired and prepack else NULL
        grid = JobGrid(groups, packed.panels, 1, True)
        own_floats = PLANES * filter_plane(inputs.block, packed.width, False) if filters is NULL else 0
    else:
        fitting = max(_GROUP_FLOATS // ((packed.channels >> paired) + packed.width), 2 * ukernel.mr)
        groups, per_group = plan.partition(count, fitting, multiple=ukernel.mr)
        tiles = tiles._replace(per_group=per_group)
        inputs = _layout(plan, x, 6, g.padding[0], min(packed.channels, 128), tiles, paired)
        filters = _transformed_filters(plan, packed, inputs.block, paired, prepack)
        grid, own_floats = JobGrid(groups, 1, packed.panels, False), _group_floats(inputs)
    epilogue = with_moments(epilogue, groups, y.c)
    scratch = packed.width + PLANES * (per_group * packed.width + LANES) + own_floats + _staging_floats(inputs)
    iota = plan.table((max(per_group, inputs.block), 1))
    arguments = ukernel, inputs, tiles, packed, filters, y, epilogue, grid, iota
    plan.launch(winograd.convolve_tiles, groups * grid.blocks, *arguments, scratch=scratch)
    return epilogue


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: Any) -> None:
    packed = g.filters.packed(gradient)
    block, small = min(packed.channels, _GRADIENT_BLOCK), packed.channels * packed.filters <= _SMALL_GRADIENT
    tiles = _tiles(plan, g, dy.n)
    count, jobs = tiles.end, ceil_div(packed.channels, block) * packed.panels
    groups = ceil_div(count, _GRADIENT_TILES_IN_SCRATCH if small else _GRADIENT_TILES)
    tiles = tiles._replace(per_group=ceil_div(count, groups))
    inputs, outputs = _layout(plan, x, 6, g.padding[0], block, tiles), _layout(plan, dy, 4, 0, packed.width, tiles)
    sums = PLANES * (block * packed.width + LANES)
    iota = plan.table((block, 1))
    ukernel = get_microkernel(packed.width, paired=_pairs_pay(plan, g.filters) and not small)

    def launch(v: Transformed, m: Transformed, tiles: Tiles, target: Any, parts: int, scratch: int) -> None:
        arguments = ukernel, v, m, tiles, packed._replace(data=target), parts, iota, parts == 1
        plan.launch(winograd.weight_gradient_tiles, parts * jobs, *arguments, scratch=scratch)

    def operand(layout: Transformed, group: Tiles) -> Transformed:
        shared = _shared(plan, layout, group)
        if ukernel.paired:
            plan.launch(winograd.pair_tiles, _group_floats(shared) // shared.plane, shared, group.end - group.first)
        return shared

    if small or jobs < plan.threads:
        parts = min(ceil_div(count, tiles.per_group), 2 * plan.threads)
        with partial_gradients(plan, gradient, parts) as target:
            launch(inputs, outputs, tiles, target, parts, sums + PLANES * (inputs.plane + outputs.plane))
        return
    for first in range(0, count, tiles.per_group):  # a group at a time, so that it stays in the last-level cache
        group = tiles._replace(first=first, end=min(count, first + tiles.per_group))
        launch(operand(inputs, group), operand(outputs, group), group, gradient, 1, sums)
