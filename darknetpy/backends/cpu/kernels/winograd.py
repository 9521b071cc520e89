"""3x3 convolution and its weight gradient by Winograd's algorithm. Channels and filters are multiples of LANES.

Tiles are taken in groups. A transformed group is laid out as [block of channels][plane][tile][channel].
A job transforms what it needs into its own scratch memory, unless an earlier step has left it for all jobs to share.
Transformed filters are four times larger, so large banks are transformed a block at a time, inside the cache.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.gemm import (
    Epilogue,
    PackedWeights,
    Split,
    finish_pixels,
    is_unfinished,
    multiply,
    place_in,
    prefetch_step,
)
from darknetpy.backends.cpu.kernels.normalization import COUNT, MOMENT_ROWS, ORIGIN, SQUARES, TOTAL, moments_of
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, is_far, pixel
from darknetpy.backends.cpu.kernels.winograd_transforms import (
    Vecs,
    restore_filter,
    restore_output,
    transform_filter,
    transform_input,
    transform_output_gradient,
)
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, Longs, inline, kernel
from darknetpy.jit.pointers import address, floats_at, given, stack_longs
from darknetpy.jit.simd import Vec, load, maximum, prefetch, splat, store
from darknetpy.jit.target import LANES

PLANES = 36


class Tiles(NamedTuple):
    """Images may be tiled as one sheet, with zeros between them. Eight of 13x13 then need 98 tiles, not 128."""

    down: int  # per image, or on the sheet
    across: int
    sheet_columns: int  # images across the sheet; 0 if there is none
    first: int
    end: int
    per_group: int
    zeros: Floats


class Transformed(NamedTuple):
    """A map and the layout of its transformed tiles."""

    source: TensorView
    side: int  # 6 for an input, 4 for an output's gradient
    padding: int
    block: int  # channels
    plane: int  # floats
    shared: Floats  # all groups, if an earlier step has transformed them
    offsets: Ints  # of each tile within a plane


@inline
def _locate(tiles: Tiles, index: int) -> tuple[int, int, int]:
    row = index // tiles.across
    return row // tiles.down, row % tiles.down * 4, index % tiles.across * 4


@inline
def _list_pixels(
    pixels: Longs, x: TensorView, tiles: Tiles, corner: tuple[int, int, int], side: int, outside: Floats
) -> None:
    image, top, left = corner
    for i in range(side):
        if tiles.sheet_columns == 0:
            line, width = pixel(x, image, top + i, left), x.w if 0 <= top + i < x.h else 0
            for j in range(side):
                pixels[i * side + j] = address(line + j * x.pitch if 0 <= left + j < width else outside)
            continue
        down, row = divmod(top + i, x.h + 1)
        across, column = divmod(left, x.w + 1)
        for j in range(side):
            image = down * tiles.sheet_columns + across
            inside = row < x.h and column < x.w and across < tiles.sheet_columns and image < x.n
            pixels[i * side + j] = address(pixel(x, image, row, column) if inside else outside)
            across, column = (across + 1, 0) if column == x.w else (across, column + 1)


@inline
def _transform_tiles(
    target: Floats, x: Transformed, tiles: Tiles, first: int, count: int, start: int, end: int
) -> None:
    """Transform the blocks of channels from `start` to `end`."""
    pixels = stack_longs()
    for t in range(count):
        image, top, left = _locate(tiles, first + t)
        _list_pixels(pixels, x.source, tiles, (image, top - x.padding, left - x.padding), x.side, tiles.zeros)
        for block in range(start, end):
            row, channel = target + (block - start) * PLANES * x.plane + t * x.block, block * x.block
            for c in range(0, min(x.block, x.source.c - channel), LANES):
                if x.side == 6:
                    transform_input(row + c, x.plane, pixels, channel + c)
                else:
                    transform_output_gradient(row + c, x.plane, pixels, channel + c)


@inline
def _prefetch_tiles(x: TensorView, shift: int, tiles: Tiles, first: int, count: int, call: int, calls: int) -> None:
    """Spread over `calls` calls, fetch the 4x4 pixels of `count` tiles, so that memory works while the tile does."""
    for line in range(4 * count * call // calls, 4 * count * (call + 1) // calls):
        image, top, left = _locate(tiles, first + line // 4)
        for j in range(4):
            start = pixel(x, image, top + shift + line % 4, left + shift + j)
            for c in range(0, x.c, 16):
                prefetch(start + c)


@kernel
def transform_tiles(job: int, scratch: Floats, x: Transformed, tiles: Tiles, per_job: int) -> None:
    blocks, jobs_per_group = -(-x.source.c // x.block), -(-tiles.per_group // per_job)
    group, t = job // jobs_per_group, job % jobs_per_group * per_job
    first = tiles.first + group * tiles.per_group + t
    target = x.shared + group * blocks * PLANES * x.plane + t * x.block
    _transform_tiles(target, x, tiles, first, min(per_job, tiles.per_group - t, tiles.end - first), 0, blocks)


@inline
def _transform_filters(target: Floats, plane: int, bank: PackedWeights, panel: int, channel: int, count: int) -> None:
    source = bank.data + (panel * 9 * bank.channels + channel) * bank.width
    for i in range(0, count * bank.width, LANES):
        transform_filter(target + i, plane, source + i, bank.channels * bank.width)


@kernel
def transform_filters(job: int, scratch: Floats, bank: PackedWeights, block: int, plane: int, target: Floats) -> None:
    """Into [panel][block of channels][plane][channel][tile width]."""
    blocks = -(-bank.channels // block)
    channel = job % blocks * block
    count = min(block, bank.channels - channel)
    _transform_filters(target + job * PLANES * plane, plane, bank, job // blocks, channel, count)


@inline
def _respond(value: Vec, response: Vecs) -> Vec:
    value = value * response[0] + response[1]
    return maximum(value, value * response[2])


@inline
def _store_row(pixels: Longs, channel: int, row: Vecs, response: Vecs, accumulate: bool) -> None:
    for j in range(4):
        target = floats_at(pixels[j]) + channel
        store(target, row[j] + load(target) if accumulate else _respond(row[j], response))


@inline
def _store_pooled(pixels: Longs, channel: int, upper: Vecs, lower: Vecs, response: Vecs) -> None:
    for j in range(2):
        left = maximum(_respond(upper[2 * j], response), _respond(lower[2 * j], response))
        right = maximum(_respond(upper[2 * j + 1], response), _respond(lower[2 * j + 1], response))
        store(floats_at(pixels[j]) + channel, maximum(left, right))


@inline
def _tile_sums(pixels: Longs, channel: int, outside: Floats, origin: Vec) -> tuple[Vec, Vec, int]:
    """The sums of the pixels' distances from the origin and of their squares, and the number of pixels."""
    total, squares, count = splat(0.0), splat(0.0), 16
    for i in range(4):
        row_total, row_squares = splat(0.0), splat(0.0)
        for j in range(4):
            if pixels[4 * i + j] != address(outside):
                value = load(floats_at(pixels[4 * i + j]) + channel) - origin
                row_total, row_squares = row_total + value, row_squares + value * value
            else:
                count -= 1
        total, squares = total + row_total, squares + row_squares
    return total, squares, count


@inline
def _add_moments(moments: Floats, pitch: int, pixels: Longs, channel: int, outside: Floats) -> None:
    """The origin is the mean of the first tile that has pixels."""
    if moments[COUNT * pitch] == 0:
        total, squares, count = _tile_sums(pixels, channel, outside, splat(0.0))
        store(moments + ORIGIN * pitch, total / max(count, 1))
    total, squares, count = _tile_sums(pixels, channel, outside, load(moments + ORIGIN * pitch))
    store(moments + TOTAL * pitch, load(moments + TOTAL * pitch) + total)
    store(moments + SQUARES * pitch, load(moments + SQUARES * pitch) + squares)
    store(moments + COUNT * pitch, load(moments + COUNT * pitch) + count)


@inline
def _store_tile(
    y: TensorView,
    tiles: Tiles,
    index: int,
    span: tuple[int, int],
    products: tuple[Floats, int],
    finish: Epilogue,
    spare: Floats,
    moments: Floats,
) -> None:
    (image, top, left), (start, count), (m, plane) = _locate(tiles, index), span, products
    pixels, shrink, outside = stack_longs(), 2 if finish.pooled else 1, spare + -start
    _list_pixels(pixels, y, tiles, (image, top // shrink, left // shrink), 4 // shrink, outside)
    for j in range(0, count, LANES):
        out, channel = restore_output(m + j, plane), start + j
        response = (splat(1.0), splat(0.0), splat(1.0))
        if given(finish.response.scale):
            scale, shift = finish.response.scale + channel, finish.response.shift + channel
            response = (load(scale), load(shift), splat(finish.response.slope))
        if finish.pooled:
            _store_pooled(pixels, channel, out[0], out[1], response)
            _store_pooled(pixels + 2, channel, out[2], out[3], response)
            continue
        _store_row(pixels, channel, out[0], response, finish.accumulate)
        _store_row(pixels + 4, channel, out[1], response, finish.accumulate)
        _store_row(pixels + 8, channel, out[2], response, finish.accumulate)
        _store_row(pixels + 12, channel, out[3], response, finish.accumulate)
        if given(finish.moments.data):
            _add_moments(moments + j, finish.moments.pitch, pixels, channel, outside)
    if is_unfinished(finish):
        for i in range(min(4, y.h - top)):
            first = (image * y.h + top + i) * y.w + left
            finish_pixels(finish, y.data + first * y.pitch + start, y.pitch, first, min(4, y.w - left), start, count)


@kernel
def convolve_tiles(
    job: int,
    scratch: Floats,
    tile: Microkernel,
    x: Transformed,
    tiles: Tiles,
    bank: PackedWeights,
    filters: Floats,
    y: TensorView,
    finish: Epilogue,
    split: Split,
    counting: Ints,
) -> None:
    """`filters` is the transformed bank, or null to transform it on the way."""
    group, first_panel = place_in(split, job)
    first = group * tiles.per_group
    count, width, blocks = min(tiles.per_group, tiles.end - first), bank.width, -(-bank.channels // x.block)
    m_plane, u_plane = tiles.per_group * width + LANES, x.block * width + LANES
    m = scratch + width
    own_filters = m + PLANES * m_plane
    v = x.shared + group * blocks * PLANES * x.plane
    if not given(x.shared):
        v = own_filters + (0 if given(filters) else PLANES * u_plane)
        _transform_tiles(v, x, tiles, first, count, 0, blocks)
    far = (is_far(x.source) or is_far(y)) and not (given(x.shared) or finish.pooled)
    step = prefetch_step(tile, count, width if given(filters) else width // 4)
    for panel in range(first_panel, min(first_panel + split.panels_per_block, bank.panels)):
        for block in range(blocks):
            channel = block * x.block
            depth, u = min(x.block, bank.channels - channel), filters + (panel * blocks + block) * PLANES * u_plane
            if not given(filters):
                u = own_filters
                _transform_filters(u, u_plane, bank, panel, channel, depth)
            following = panel * 9 * bank.channels + channel + depth + (8 * bank.channels if block == blocks - 1 else 0)
            for e in range(PLANES):
                ahead = u + (e + 1) * u_plane
                if not given(filters):  # a quarter of a tap of the next block
                    ahead = bank.data + (following + e // 4 * bank.channels + e % 4 * depth // 4) * width
                a = (v + (block * PLANES + e) * x.plane, x.offsets, counting)
                c = (m + e * m_plane, counting, width)
                if far:
                    call, calls = (panel * blocks + block) * PLANES + e, bank.panels * blocks * PLANES
                    _prefetch_tiles(x.source, 2 - x.padding, tiles, first + count, count, call, calls)
                    _prefetch_tiles(y, 0, tiles, first, count, call, calls)
                multiply(tile, c, a, u + e * u_plane, (count, depth, width), block, (ahead, step))
        span = (panel * width, min(width, bank.filters - panel * width))
        moments = moments_of(finish.moments, group) + span[0]
        if given(finish.moments.data):
            for row in range(MOMENT_ROWS):
                clear_floats(moments + row * finish.moments.pitch, span[1])
        for t in range(count):
            _store_tile(y, tiles, first + t, span, (m + t * width, m_plane), finish, scratch, moments)


@kernel
def weight_gradient_tiles(
    job: int,
    scratch: Floats,
    tile: Microkernel,
    x: Transformed,
    dy: Transformed,
    tiles: Tiles,
    gradient: PackedWeights,
    parts: int,
    counting: Ints,
    accumulate: bool,
) -> None:
    """A job takes one part of the groups, one panel and one block of channels. Each part has a bank of its own."""
    width, blocks, groups = (
        gradient.width,
        -(-gradient.channels // x.block),
        -(-(tiles.end - tiles.first) // tiles.per_group),
    )
    block, panel, part = job % blocks, job // blocks % gradient.panels, job // (blocks * gradient.panels)
    channels, columns = min(x.block, gradient.channels - block * x.block), min(width, gradient.filters - panel * width)
    u_plane, first_group = x.block * width + LANES, part * groups // parts
    for group in range(first_group, (part + 1) * groups // parts):
        first = tiles.first + group * tiles.per_group
        count = min(tiles.per_group, tiles.end - first)
        v = x.shared + (group * blocks + block) * PLANES * x.plane
        m = dy.shared + (group * gradient.panels + panel) * PLANES * dy.plane
        if not given(x.shared):
            v = scratch + PLANES * u_plane
            m = v + PLANES * x.plane
            for side in range(2):
                target, source, index = (m, dy, panel) if side else (v, x, block)
                _transform_tiles(target, source, tiles, first, count, index, index + 1)
        step = prefetch_step(tile, channels, width)
        for e in range(PLANES):
            c, a = (scratch + e * u_plane, counting, width), (v + e * x.plane, counting, x.offsets)
            b = m + e * dy.plane
            if not given(x.shared):
                _prefetch_tiles(x.source, 2 - x.padding, tiles, first + count, count, e, PLANES)
                _prefetch_tiles(dy.source, 0, tiles, first + count, count, e, PLANES)
            multiply(tile, c, a, b, (channels, count, columns), group - first_group, (b + dy.plane, step))
    target = gradient.data + ((part * gradient.panels + panel) * 9 * gradient.channels + block * x.block) * width
    for channel in range(channels):
        for j in range(0, width, LANES):
            taps = restore_filter(scratch + channel * width + j, u_plane)
            for tap in range(9):
                out = target + (tap * gradient.channels + channel) * width + j
                value = taps[tap] if j < columns else splat(0.0)
                store(out, value + load(out) if accumulate else value)
