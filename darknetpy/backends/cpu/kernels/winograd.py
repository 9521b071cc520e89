"""3x3 convolution and its weight gradient by Winograd's algorithm. Channels and filters are multiples of LANES.

Each tile of the input is transformed into 36 values per channel (v), or 81 with stride 2, and so is each filter (u).
The values at one position form a plane. One GEMM per plane multiplies v by u to give m, and the inverse transform of m
gives 4x4 outputs per tile. `iota` is the offset table 0, 1, 2, ...

Tiles are processed in groups, laid out as [block of channels][plane][tile][channel]. A job transforms them into its
scratch memory, unless an earlier step has done so for all jobs. Transformed filters are four times larger, so large
ones are transformed in cache-sized blocks.

In mixed precision the tiles are paired (`pairs.py`) after their transform, so each plane has scales of its own.
bfloat16 would not do here, because the inverse transform magnifies the error about ten times.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels import gemm, pairs
from darknetpy.backends.cpu.kernels.gemm import CACHE_LINE, JobGrid, PackedWeights, matmul
from darknetpy.backends.cpu.kernels.normalization import Sums, moments_of
from darknetpy.backends.cpu.kernels.tensor_view import clear_floats
from darknetpy.backends.cpu.kernels.winograd_transforms import FILTER_PLANES, Results, Tiled
from darknetpy.backends.cpu.microkernel import Microkernel, Operands
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Floats, Ints
from darknetpy.jit.pointers import address, call_at, not_null
from darknetpy.jit.target import LANES

STAGED_CHANNELS = 32  # of the tiles that are transformed at once, before they are paired with each other


class Tiles(NamedTuple):
    first: int  # the tiles from `first` up to `end` are processed
    end: int
    per_group: int
    total: int
    planes: int
    needed: Ints  # for each plane, the start and the end of the tiles whose outputs depend on it
    zeros: Floats  # read in place of padding


class Transformed(NamedTuple):
    """A tensor and the layout of its transformed tiles."""

    routine: int
    source: Tiled
    channels: int
    block: int  # channels per block
    pitch: int  # floats from one tile to the next
    plane: int  # and from one plane to the next
    block_floats: int  # with the scales that follow the planes, if the channels are paired
    scales_pitch: int
    shared: Floats  # the transformed tiles of all groups, or null if each job transforms its own
    offsets: Ints  # of each tile within a plane


class TransformedFilters(NamedTuple):
    routine: int
    data: Floats  # as [panel][block of channels][plane][channel][panel width], or null if each job transforms its own
    steps: Floats  # to which paired filters are rounded, as [panel][block of channels][panel width]
    plane: int
    plane_of: Ints  # the plane of the filters that each plane of the tiles is multiplied by
    halved: int  # 1 if the routine reads halved weights (`halves.py`), which have half as many rows


@inline
def _transform_block(
    target: Floats, x: Transformed, tiles: Tiles, first: int, skipped: int, count: int, block: int
) -> None:
    """Transform `count` tiles of the group that starts at `first`, after the `skipped` ones."""
    scales, channel = target + tiles.planes * x.plane + skipped * x.scales_pitch, block * x.block
    span = first + skipped, count, channel, min(x.block, x.channels - channel)
    call_at(x.routine, (target + skipped * x.pitch, x.plane, x.pitch, scales, x.source, tiles.zeros, span))


@kernel
def transform_tiles(job: int, x: Transformed, tiles: Tiles, per_job: int) -> None:
    blocks, jobs_per_group = ceil_div(x.channels, x.block), ceil_div(tiles.per_group, per_job)
    group, t = job // jobs_per_group, job % jobs_per_group * per_job
    first = tiles.first + group * tiles.per_group
    count = min(per_job, tiles.per_group - t, tiles.end - first - t)
    for block in range(blocks):
        _transform_block(x.shared + (group * blocks + block) * x.block_floats, x, tiles, first, t, count, block)


@inline
def _filter_block(weights: PackedWeights, block: int, index: int, halved: int) -> tuple[Floats, int, int, int]:
    """Return a block of a panel's channels as the routines take it. `index` counts through all panels."""
    blocks = ceil_div(weights.channels, block)
    panel, channel = index // blocks, index % blocks * block
    source = weights.data + (panel * 9 * weights.channels + (channel >> halved)) * weights.width
    return source, (weights.channels >> halved) * weights.width, weights.width, min(block, weights.channels - channel)


@inline
def _transform_filters(target: Floats, u: TransformedFilters, weights: PackedWeights, block: int, index: int) -> None:
    call_at(u.routine, (target, u.steps + index * weights.width, _filter_block(weights, block, index, u.halved)))


@kernel
def prepare_filters(job: int, weights: PackedWeights, block: int, find_steps: int, u: TransformedFilters) -> None:
    if find_steps:
        call_at(find_steps, (u.steps + job * weights.width, _filter_block(weights, block, job, 0)))
    if not_null(u.data):
        _transform_filters(u.data + job * FILTER_PLANES * u.plane, u, weights, block, job)


@inline
def _ahead(x: Tiled, tiles: Tiles, first: int, count: int, call: int, calls: int, steps: int) -> tuple[int, int]:
    """Return what one of `calls` GEMMs, of `steps` iterations each, prefetches of `count` tiles' share of a tensor."""
    per_tile = x.size // tiles.total
    per_call = ceil_div(count * per_tile, calls)
    step = min(CACHE_LINE, ceil_div(per_call, steps)) if x.is_large else 0
    return address(x.data) + first * per_tile + call * per_call, step


@inline
def _needed(tiles: Tiles, plane: int, first: int, count: int) -> tuple[int, int]:
    start, end = tiles.needed[2 * plane] - first, tiles.needed[2 * plane + 1] - first
    return min(max(start, 0), count), min(max(end, 0), count)


@kernel
def convolve_tiles(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: Transformed,
    tiles: Tiles,
    weights: PackedWeights,
    filters: TransformedFilters,
    restore: int,
    to: Results,
    moments: Sums,
    grid: JobGrid,
    iota: Ints,
    streams_weights: bool,
) -> None:
    """Convolve one group of tiles. The GEMMs prefetch the weights if they do not stay in the cache, else the pixels."""
    group, first_panel = gemm.locate_job(grid, job)
    first, is_kept, shift = group * tiles.per_group, not_null(filters.data), ukernel.operands != Operands.FLOAT32
    count, width, blocks = min(tiles.per_group, tiles.end - first), weights.width, ceil_div(weights.channels, x.block)
    m, m_plane = scratch, tiles.per_group * width + LANES
    own_filters = m + tiles.planes * m_plane
    v = x.shared + group * blocks * x.block_floats
    if not not_null(x.shared):
        v = own_filters + (0 if is_kept else FILTER_PLANES * filters.plane)
        for block in range(blocks):
            _transform_block(v + block * x.block_floats, x, tiles, first, 0, count, block)
    for e in range(tiles.planes):
        start, end = _needed(tiles, e, first, count)
        clear_floats(m + e * m_plane, start * width)
        clear_floats(m + e * m_plane + end * width, (count - end) * width)
    calls, steps = weights.panels * blocks * tiles.planes // 2, ceil_div(count, ukernel.mr) * (x.block >> shift)
    x_at, x_step = _ahead(x.source, tiles, first + count + x.source.across, count, 0, calls, steps)
    y_at, y_step = _ahead(to.y, tiles, first + to.y.across, count, 0, calls, steps)
    floats_per_k = width if is_kept else (9 << shift >> filters.halved) * width // tiles.planes + 1
    for panel in range(first_panel, min(first_panel + grid.panels_per_block, weights.panels)):
        for block in range(blocks):
            channel, planes = block * x.block, v + block * x.block_floats
            depth = min(x.block, weights.channels - channel)
            u = filters.data + (panel * blocks + block) * FILTER_PLANES * filters.plane
            if not is_kept:
                u = own_filters
                _transform_filters(u, filters, weights, x.block, panel * blocks + block)
            upcoming, tap, _, _ = _filter_block(weights, x.block, panel * blocks + block + 1, filters.halved)
            per_tap = tiles.planes // 9
            for e in range(tiles.planes):
                (start, end), b = _needed(tiles, e, first, count), u + filters.plane_of[e] * filters.plane
                weights_step = gemm.prefetch_step(ukernel, end - start, floats_per_k)
                ahead = address(b + filters.plane), weights_step
                if not is_kept:
                    row = e % per_tap * (depth >> filters.halved) // per_tap
                    ahead = address(upcoming + e // per_tap * tap + row * width), weights_step
                elif not streams_weights and e & 1:
                    ahead, x_at = (x_at, x_step), x_at + x_step * steps
                elif not streams_weights:
                    ahead, y_at = (y_at, y_step), y_at + y_step * steps
                c, a = (m + e * m_plane, iota + start, width), (planes + e * x.plane, x.offsets + start, iota)
                scales = planes + tiles.planes * x.plane + start * x.scales_pitch + e, x.scales_pitch
                matmul(ukernel, c, a, b, (end - start, depth >> shift, width), block, ahead, scales)
        span = first, count, panel * width, min(width, weights.filters - panel * width)
        call_at(
            restore, (m, m_plane, width, to, tiles.zeros, span, moments_of(moments, group) + span[2], moments.pitch)
        )


@inline
def _pair_tiles(
    target: Floats, staging: Floats, x: Transformed, tiles: Tiles, first: int, count: int, channel: int
) -> None:
    """Transform STAGED_CHANNELS of a group, and pair its tiles with each other, for the weight gradient's sums."""
    plane, channels = (
        count * STAGED_CHANNELS + LANES,
        min(STAGED_CHANNELS, x.block - channel % x.block, x.channels - channel),
    )
    call_at(x.routine, (staging, plane, STAGED_CHANNELS, 0, x.source, tiles.zeros, (first, count, channel, channels)))
    for e in range(tiles.planes):
        words = target + e * x.plane + channel % x.block
        pairs.pair_columns(words, x.pitch, staging + e * plane, STAGED_CHANNELS, channels, count, (count + 1) >> 1)


@inline
def _gradient_operand(
    target: Floats, staging: Floats, x: Transformed, tiles: Tiles, first: int, count: int, block: int, paired: bool
) -> None:
    if not paired:
        _transform_block(target, x, tiles, first, 0, count, block)
        return
    for channel in range(block * x.block, min((block + 1) * x.block, x.channels), STAGED_CHANNELS):
        _pair_tiles(target, staging, x, tiles, first, count, channel)


@kernel
def transform_gradient_operands(
    job: int, scratch: Floats, x: Transformed, dy: Transformed, tiles: Tiles, paired: bool
) -> None:
    """Transform one block of one group, of the input or of the output's gradient."""
    x_blocks = ceil_div(x.channels, x.block)
    tensor, block = (x, job) if job < x_blocks else (dy, job - x_blocks)
    target = tensor.shared + block * tensor.block_floats
    _gradient_operand(target, scratch, tensor, tiles, tiles.first, tiles.end - tiles.first, block, paired)


@kernel
def weight_gradient_tiles(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: Transformed,
    dy: Transformed,
    tiles: Tiles,
    gradient: PackedWeights,
    restore: int,
    parts: int,
    iota: Ints,
    accumulate: bool,
) -> None:
    """Compute one panel and channel block of the weight gradient. Each `part` of the tiles has its own partial sum."""
    width, blocks, paired = gradient.width, ceil_div(gradient.channels, x.block), ukernel.operands != Operands.FLOAT32
    groups = ceil_div(tiles.end - tiles.first, tiles.per_group)
    block, panel, part = job % blocks, job // blocks % gradient.panels, job // (blocks * gradient.panels)
    channels, columns = min(x.block, gradient.channels - block * x.block), min(width, gradient.filters - panel * width)
    u_plane, first_group = x.block * width + LANES, part * groups // parts
    for group in range(first_group, (part + 1) * groups // parts):
        first = tiles.first + group * tiles.per_group
        count = min(tiles.per_group, tiles.end - first)
        v, m = x.shared + block * x.block_floats, dy.shared + panel * dy.block_floats
        if not not_null(x.shared):
            v = scratch + tiles.planes * u_plane
            m = v + x.block_floats
            for side in range(2):
                target, source, index = (m, dy, panel) if side else (v, x, block)
                _gradient_operand(target, m + dy.block_floats, source, tiles, first, count, index, paired)
        words = (count + 1) >> 1 if paired else count
        for e in range(tiles.planes):
            c, a, b = (scratch + e * u_plane, iota, width), v + e * x.plane, m + e * dy.plane
            ahead = address(b + dy.plane), gemm.prefetch_step(ukernel, channels, width)
            if not not_null(x.shared):
                tensor, steps = x.source if e & 1 else dy.source, ceil_div(channels, ukernel.mr) * words
                ahead = _ahead(tensor, tiles, first + count + tensor.across, count, e >> 1, tiles.planes >> 1, steps)
            sizes, scales = (channels, words, columns), (a + words * x.pitch, 1)
            matmul(ukernel, c, (a, iota, x.offsets), b, sizes, group - first_group, ahead, scales)
    target = gradient.data + ((part * gradient.panels + panel) * 9 * gradient.channels + block * x.block) * width
    call_at(restore, (target, gradient.channels * width, scratch, u_plane, (channels, columns, width), accumulate))
