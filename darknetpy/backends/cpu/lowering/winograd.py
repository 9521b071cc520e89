"""When to use Winograd's algorithm, and its groups, blocks and jobs."""

from typing import Any

from darknetpy.backends.cpu.kernels import winograd
from darknetpy.backends.cpu.kernels.activations import RECTIFIER
from darknetpy.backends.cpu.kernels.gemm import Epilogue, Split
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.kernels.winograd import PLANES, Tiles, Transformed
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.lowering.epilogue import summed_parts, with_moments
from darknetpy.backends.cpu.microkernel import tile
from darknetpy.backends.cpu.packing import Filters
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import aligned_zeros, temporary
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.target import LANES

_MIN_CHANNELS = 16
_SHEET_SHARE = 0.97  # of the tiles, below which a sheet pays for its slower addressing
_FILTER_TRANSFORM_COST = 200  # in multiply-adds
_LARGE_BANK = 256 * 256  # channels times filters, from which filters are transformed inside the cache
_SMALL_GRADIENT = 64 * 64  # and up to which a weight gradient's jobs transform their own tiles
_GROUP_FLOATS = 3 << 10  # of one plane of a job's own tiles
_TILES_BESIDE_LARGE_BANK = 48
_LARGE_BANK_BLOCK = 32
_GRADIENT_BLOCK = 64
_GRADIENT_TILES = 128
_GRADIENT_TILES_IN_SCRATCH = 24


def _tile_grid(output: tuple[int, int]) -> tuple[int, int]:
    return ceil_div(output[0], 4), ceil_div(output[1], 4)


def suits(g: Geometry, batch: int) -> bool:
    filters, (down, across) = g.filters, _tile_grid(g.output)
    plain = g.size == (3, 3) and g.stride == g.dilation == (1, 1) and filters.groups == 1 and not g.planar
    whole = all(count >= _MIN_CHANNELS and count % LANES == 0 for count in (filters.channels, filters.filters))
    products = PLANES * batch * down * across + _FILTER_TRANSFORM_COST
    return plain and whole and products < 0.8 * 9 * batch * g.output[0] * g.output[1]


def _tiles(plan: Plan, g: Geometry, batch: int, as_sheet: bool = True) -> Tiles:
    """The tiling with the fewest tiles, not yet in groups."""
    (h, w), (down, across) = g.output, _tile_grid(g.output)
    zeros = plan.constant(0.0, max(g.filters.channels, g.filters.filters))
    choices = [Tiles(down, across, 0, 0, batch * down * across, 0, zeros)]
    for columns in range(1, batch + 1) if as_sheet and g.padding == (1, 1) else ():
        down, across = _tile_grid((ceil_div(batch, columns) * (h + 1) - 1, columns * (w + 1) - 1))
        if down * across < _SHEET_SHARE * choices[0].end:
            choices.append(Tiles(down, across, columns, 0, down * across, 0, zeros))
    return min(choices, key=lambda tiles: tiles.end)


def _layout(plan: Plan, x: TensorView, side: int, padding: int, block: int, tiles: Tiles) -> Transformed:
    plane = tiles.per_group * block + LANES  # the extra vector keeps planes out of each other's cache sets
    return Transformed(x, side, padding, block, plane, NULL, plan.table((tiles.per_group, block)))


def _group_floats(x: Transformed) -> int:
    return ceil_div(x.source.c, x.block) * PLANES * x.plane


def _shared(plan: Plan, x: Transformed, tiles: Tiles) -> Transformed:
    groups = ceil_div(tiles.end - tiles.first, tiles.per_group)
    x = x._replace(shared=temporary(groups * _group_floats(x)))
    jobs, per_job = plan.partition(tiles.per_group, 16, groups)
    plan.launch(winograd.transform_tiles, groups * jobs, x, tiles, per_job)
    return x


def _transformed_filters(plan: Plan, filters: Filters, weights: Any, block: int, once: bool) -> Any:
    bank = filters.bank(weights)
    jobs, plane = bank.panels * ceil_div(bank.channels, block), block * bank.width + LANES
    target = (aligned_zeros if once else temporary)(jobs * PLANES * plane)
    plan.launch(winograd.transform_filters, jobs, bank, block, plane, target, preparation=once)
    return target


def convolve(
    plan: Plan, g: Geometry, x: TensorView, weights: Any, y: TensorView, finish: Epilogue, constant: bool
) -> Epilogue:
    """`constant` weights change only between passes that prepare again."""
    plain = finish.response.activation == RECTIFIER and finish.residual is NULL and not finish.pooled
    bank, tiles = g.filters.bank(weights), _tiles(plan, g, y.n, as_sheet=plain)
    product, count = tile(bank.width), tiles.end
    if bank.channels * bank.filters >= _LARGE_BANK or count <= _TILES_BESIDE_LARGE_BANK:
        groups, per_group = plan.partition(count, _TILES_BESIDE_LARGE_BANK + product.height, bank.panels)
        tiles = tiles._replace(per_group=per_group)
        inputs = _shared(plan, _layout(plan, x, 6, g.padding[0], _LARGE_BANK_BLOCK, tiles), tiles)
        filters, split = NULL, Split(groups, bank.panels, 1, True)
        own_floats = PLANES * (inputs.block * bank.width + LANES)
    else:
        fitting = max(_GROUP_FLOATS // (bank.channels + bank.width), 2 * product.height)
        groups, per_group = plan.partition(count, fitting, multiple=product.height)
        tiles = tiles._replace(per_group=per_group)
        inputs = _layout(plan, x, 6, g.padding[0], min(bank.channels, 128), tiles)
        filters = _transformed_filters(plan, g.filters, weights, inputs.block, constant)
        split, own_floats = Split(groups, 1, bank.panels, False), _group_floats(inputs)
    finish = with_moments(finish, groups, y.c)
    scratch = bank.width + PLANES * (per_group * bank.width + LANES) + own_floats
    arguments = product, inputs, tiles, bank, filters, y, finish, split, plan.table((max(per_group, inputs.block), 1))
    plan.launch(winograd.convolve_tiles, groups * split.blocks, *arguments, scratch=scratch)
    return finish


def weight_gradient(plan: Plan, g: Geometry, x: TensorView, dy: TensorView, gradient: Any) -> None:
    bank = g.filters.bank(gradient)
    block, small = min(bank.channels, _GRADIENT_BLOCK), bank.channels * bank.filters <= _SMALL_GRADIENT
    tiles = _tiles(plan, g, dy.n)
    count, jobs = tiles.end, ceil_div(bank.channels, block) * bank.panels
    groups = ceil_div(count, _GRADIENT_TILES_IN_SCRATCH if small else _GRADIENT_TILES)
    tiles = tiles._replace(per_group=ceil_div(count, groups))
    inputs, outputs = _layout(plan, x, 6, g.padding[0], block, tiles), _layout(plan, dy, 4, 0, bank.width, tiles)
    sums = PLANES * (block * bank.width + LANES)
    counting = plan.table((block, 1))

    def launch(v: Transformed, m: Transformed, tiles: Tiles, target: Any, parts: int, scratch: int) -> None:
        arguments = tile(bank.width), v, m, tiles, bank._replace(data=target), parts, counting, parts == 1
        plan.launch(winograd.weight_gradient_tiles, parts * jobs, *arguments, scratch=scratch)

    if small or jobs < plan.threads:
        parts = min(ceil_div(count, tiles.per_group), 2 * plan.threads)
        with summed_parts(plan, gradient, parts) as target:
            launch(inputs, outputs, tiles, target, parts, sums + PLANES * (inputs.plane + outputs.plane))
        return
    for first in range(0, count, tiles.per_group):  # a group at a time, so that it stays in the last-level cache
        group = tiles._replace(first=first, end=min(count, first + tiles.per_group))
        launch(_shared(plan, inputs, group), _shared(plan, outputs, group), group, gradient, 1, sums)
