"""3x3 convolution and its weight gradient by Winograd's algorithm. Channels and filters are multiples of LANES.

This is F(4x4, 3x3), in Lavin and Gray's notation. Each 6x6 input tile is transformed into 36 values per channel (v),
and so is each filter (u). The values at one of the 36 positions form a plane. One GEMM per plane multiplies v by u to
give m, and the inverse transform of m gives 4x4 outputs per tile. `iota` is the offset table 0, 1, 2, ...

Tiles are processed in groups, laid out as [block of channels][plane][tile][channel]. A job transforms them into its
scratch memory, unless an earlier step has done so for all jobs. Transformed filters are four times larger, so large
ones are transformed in cache-sized blocks.

In mixed precision the operands are paired (`pairs.py`) after their transforms, so each plane has scales of its own.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels import gemm, pairs
from darknetpy.backends.cpu.kernels import winograd_transforms as transforms
from darknetpy.backends.cpu.kernels.gemm import Epilogue, JobGrid, PackedWeights, scaled_matmul
from darknetpy.backends.cpu.kernels.normalization import COUNT, MOMENT_ROWS, ORIGIN, SQUARES, TOTAL, moments_of
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, is_large, pixel
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, Longs, ceil_div, inline, kernel
from darknetpy.jit.pointers import address, floats_at, not_null, stack_longs
from darknetpy.jit.simd import Vec, Vecs, load, maximum, prefetch, splat, store
from darknetpy.jit.target import LANES

PLANES = 36
Range = tuple[int, int]  # the first, and the one after the last


class Tiles(NamedTuple):
    """The tiling of a batch.

    Small images may be tiled as one mosaic, the canvas, with zeros between them: eight of 13x13 need 98 tiles, not 128.
    """

    down: int  # per image, or on the canvas
    across: int
    canvas_columns: int  # images across the canvas; 0 if there is none
    first: int  # the tiles from `first` up to `end` are processed
    end: int
    per_group: int
    zeros: Floats  # read in place of a pixel outside the image


class Transformed(NamedTuple):
    """A tensor and the layout of its transformed tiles."""

    source: TensorView
    side: int  # 6 for an input, 4 for an output's gradient
    padding: int
    block: int  # channels per block
    plane: int  # floats from one plane to the next
    shared: Floats  # the transformed tiles of all groups, or null if each job transforms its own
    offsets: Ints  # of each tile within a plane
    scales: int  # where a plane has its tiles' scales, if its channels are paired; else 0


@inline
def _locate(tiles: Tiles, index: int) -> tuple[int, int, int]:
    """Return a tile's image, top row and left column."""
    row = index // tiles.across
    return row // tiles.down, row % tiles.down * 4, index % tiles.across * 4


@inline
def _list_pixels(
    pixels: Longs, x: TensorView, tiles: Tiles, corner: tuple[int, int, int], side: int, outside: Floats
) -> None:
    """Fill `pixels` with the addresses of a tile's pixels, using `outside` for those beyond the image."""
    image, top, left = corner
    for i in range(side):
        if tiles.canvas_columns == 0:
            line, width = pixel(x, image, top + i, left), x.w if 0 <= top + i < x.h else 0
            for j in range(side):
                pixels[i * side + j] = address(line + j * x.pitch if 0 <= left + j < width else outside)
            continue
        down, row = divmod(top + i, x.h + 1)
        across, column = divmod(left, x.w + 1)
        for j in range(side):
            image = down * tiles.canvas_columns + across
            inside = row < x.h and column < x.w and across < tiles.canvas_columns and image < x.n
            pixels[i * side + j] = address(pixel(x, image, row, column) if inside else outside)
            across, column = (across + 1, 0) if column == x.w else (across, column + 1)


@inline
def _transform_tiles(
    target: Floats, staging: Floats, x: Transformed, tiles: Tiles, first: int, rows: Range, blocks: Range
) -> None:
    """Transform some blocks of some tiles, in the group that starts at `first`. Paired ones go through `staging`."""
    pixels = stack_longs()
    for t in range(rows[0], rows[1]):
        image, top, left = _locate(tiles, first + t)
        _list_pixels(pixels, x.source, tiles, (image, top - x.padding, left - x.padding), x.side, tiles.zeros)
        for block in range(blocks[0], blocks[1]):
            planes, channel = target + (block - blocks[0]) * PLANES * x.plane, block * x.block
            row, channels = planes + x.offsets[t], min(x.block, x.source.c - channel)
            out, plane = (staging, channels) if x.scales else (row, x.plane)
            for c in range(0, channels, LANES):
                if x.side == 6:
                    transforms.transform_input(out + c, plane, pixels, channel + c)
                else:
                    transforms.transform_output_gradient(out + c, plane, pixels, channel + c)
            if x.scales:
                lengths = staging + PLANES * channels
                pairs.measure_rows(lengths, staging, channels, PLANES, channels)
                pairs.pair_rows(
                    (row, x.plane), (planes + x.scales + t, x.plane), (staging, channels), lengths, PLANES, channels
                )


@inline
def _prefetch_tiles(x: TensorView, shift: int, tiles: Tiles, first: int, count: int, call: int, calls: int) -> None:
    """Prefetch the 4x4 pixels of `count` tiles, spread over `calls` calls so that the loads overlap with the GEMMs."""
    for line in range(4 * count * call // calls, 4 * count * (call + 1) // calls):
        image, top, left = _locate(tiles, first + line // 4)
        for j in range(4):
            start = pixel(x, image, top + shift + line % 4, left + shift + j)
            for c in range(0, x.c, 16):
                prefetch(start + c)


@kernel
def transform_tiles(job: int, scratch: Floats, x: Transformed, tiles: Tiles, per_job: int) -> None:
    blocks, jobs_per_group = ceil_div(x.source.c, x.block), ceil_div(tiles.per_group, per_job)
    group, t = job // jobs_per_group, job % jobs_per_group * per_job
    first, target = tiles.first + group * tiles.per_group, x.shared + group * blocks * PLANES * x.plane
    rows = t, min(t + per_job, tiles.per_group, tiles.end - first)
    _transform_tiles(target, scratch, x, tiles, first, rows, (0, blocks))


@kernel
def pair_tiles(job: int, x: Transformed, count: int) -> None:
    """Pair the `count` tiles of one plane of a group, for the weight gradient, which sums over them."""
    plane = x.shared + job * x.plane
    pairs.pair_halves(plane, plane, x.block, min(x.block, x.source.c - job // PLANES * x.block), count)


@inline
def _transform_filters(
    target: Floats, plane: int, weights: PackedWeights, panel: int, channel: int, count: int
) -> None:
    source = weights.data + (panel * 9 * weights.channels + channel) * weights.width
    for i in range(0, count * weights.width, LANES):
        transforms.transform_filter(target + i, plane, source + i, weights.channels * weights.width)


def filter_plane(depth: int, width: int, paired: bool) -> int:
    """Return the floats from one plane of transformed filters to the next. The extra vector avoids cache conflicts."""
    return (depth // 2 + 1 if paired else depth) * width + LANES


_filter_plane = inline(filter_plane)


@kernel
def transform_filters(
    job: int, scratch: Floats, weights: PackedWeights, block: int, paired: bool, target: Floats
) -> None:
    """Transform the filters into [panel][block of channels][plane][channel][panel width]."""
    blocks, width = ceil_div(weights.channels, block), weights.width
    channel, plane = job % blocks * block, _filter_plane(block, width, paired)
    floats = _filter_plane(block, width, False)
    count, planes = min(block, weights.channels - channel), target + job * PLANES * plane
    _transform_filters(scratch if paired else planes, floats, weights, job // blocks, channel, count)
    for e in range(PLANES if paired else 0):
        pairs.pair_halves(planes + e * plane, scratch + e * floats, width, width, count)


@inline
def _apply_post_op(value: Vec, post_op: Vecs) -> Vec:
    value = value * post_op[0] + post_op[1]
    return maximum(value, value * post_op[2])


@inline
def _store_row(pixels: Longs, channel: int, row: Vecs, post_op: Vecs, accumulate: bool) -> None:
    for j in range(4):
        target = floats_at(pixels[j]) + channel
        store(target, row[j] + load(target) if accumulate else _apply_post_op(row[j], post_op))


@inline
def _store_pooled(pixels: Longs, channel: int, upper: Vecs, lower: Vecs, post_op: Vecs) -> None:
    for j in range(2):
        left = maximum(_apply_post_op(upper[2 * j], post_op), _apply_post_op(lower[2 * j], post_op))
        right = maximum(_apply_post_op(upper[2 * j + 1], post_op), _apply_post_op(lower[2 * j + 1], post_op))
        store(floats_at(pixels[j]) + channel, maximum(left, right))


@inline
def _tile_sums(pixels: Longs, channel: int, outside: Floats, origin: Vec) -> tuple[Vec, Vec, int]:
    """Return the sum of the pixels' offsets from `origin`, the sum of their squares, and the number of pixels."""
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
    """Add a tile to batch norm's moments. Their origin is the mean of the first tile that has pixels."""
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
    gemm_output: tuple[Floats, int],
    epilogue: Epilogue,
    sink: Floats,
    moments: Floats,
) -> None:
    """Inverse-transform a tile, apply the epilogue and store it. Pixels outside the image are written to `sink`."""
    (image, top, left), (start, count), (m, plane) = _locate(tiles, index), span, gemm_output
    pixels, shrink, outside = stack_longs(), 2 if epilogue.pooled else 1, sink + -start
    _list_pixels(pixels, y, tiles, (image, top // shrink, left // shrink), 4 // shrink, outside)
    for j in range(0, count, LANES):
        out, channel = transforms.restore_output(m + j, plane), start + j
        post_op = (splat(1.0), splat(0.0), splat(1.0))
        if not_null(epilogue.post_op.scale):
            scale, shift = epilogue.post_op.scale + channel, epilogue.post_op.shift + channel
            post_op = (load(scale), load(shift), splat(epilogue.post_op.slope))
        if epilogue.pooled:
            _store_pooled(pixels, channel, out[0], out[1], post_op)
            _store_pooled(pixels + 2, channel, out[2], out[3], post_op)
            continue
        _store_row(pixels, channel, out[0], post_op, epilogue.accumulate)
        _store_row(pixels + 4, channel, out[1], post_op, epilogue.accumulate)
        _store_row(pixels + 8, channel, out[2], post_op, epilogue.accumulate)
        _store_row(pixels + 12, channel, out[3], post_op, epilogue.accumulate)
        if not_null(epilogue.moments.data):
            _add_moments(moments + j, epilogue.moments.pitch, pixels, channel, outside)
    if gemm.needs_epilogue_pass(epilogue):
        for i in range(min(4, y.h - top)):
            first = (image * y.h + top + i) * y.w + left
            target = y.data + first * y.pitch + start
            gemm.apply_epilogue(epilogue, target, y.pitch, first, min(4, y.w - left), start, count)


@kernel
def convolve_tiles(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: Transformed,
    tiles: Tiles,
    weights: PackedWeights,
    filters: Floats,
    y: TensorView,
    epilogue: Epilogue,
    grid: JobGrid,
    iota: Ints,
) -> None:
    """Convolve one group of tiles. `filters` holds the transformed weights, or is null to transform them here."""
    group, first_panel = gemm.locate_job(grid, job)
    first = group * tiles.per_group
    count, width, blocks = min(tiles.per_group, tiles.end - first), weights.width, ceil_div(weights.channels, x.block)
    m_plane = tiles.per_group * width + LANES
    u_plane = _filter_plane(x.block, width, ukernel.paired and not_null(filters))
    m = scratch + width
    own_filters = m + PLANES * m_plane
    v = x.shared + group * blocks * PLANES * x.plane
    if not not_null(x.shared):
        v = own_filters + (0 if not_null(filters) else PLANES * u_plane)
        _transform_tiles(v, v + blocks * PLANES * x.plane, x, tiles, first, (0, count), (0, blocks))
    prefetching = (is_large(x.source) or is_large(y)) and not (not_null(x.shared) or epilogue.pooled)
    step = gemm.prefetch_step(ukernel, count, width if not_null(filters) else width // 4)
    for panel in range(first_panel, min(first_panel + grid.panels_per_block, weights.panels)):
        for block in range(blocks):
            channel = block * x.block
            depth, u = min(x.block, weights.channels - channel), filters + (panel * blocks + block) * PLANES * u_plane
            if not not_null(filters):
                u = own_filters
                _transform_filters(u, u_plane, weights, panel, channel, depth)
            # Find the next block's weights, to prefetch them. After the last block, skip 8 taps to the next panel.
            upcoming = panel * 9 * weights.channels + channel + depth
            upcoming += 8 * weights.channels if block == blocks - 1 else 0
            for e in range(PLANES):
                ahead = u + (e + 1) * u_plane
                if not not_null(filters):  # a quarter of a tap of the next block
                    ahead = weights.data + (upcoming + e // 4 * weights.channels + e % 4 * depth // 4) * width
                a, b, words = v + (block * PLANES + e) * x.plane, u + e * u_plane, depth >> ukernel.paired
                if ukernel.paired and not not_null(filters):
                    pairs.pair_halves(b, b, width, width, depth)
                c = (m + e * m_plane, iota, width)
                if prefetching:
                    call, calls = (panel * blocks + block) * PLANES + e, weights.panels * blocks * PLANES
                    _prefetch_tiles(x.source, 2 - x.padding, tiles, first + count, count, call, calls)
                    _prefetch_tiles(y, 0, tiles, first, count, call, calls)
                scaled_matmul(
                    ukernel, c, (a, x.offsets, iota), a + x.scales, b, (count, words, width), block, (ahead, step)
                )
        span = (panel * width, min(width, weights.filters - panel * width))
        moments = moments_of(epilogue.moments, group) + span[0]
        if not_null(epilogue.moments.data):
            for row in range(MOMENT_ROWS):
                clear_floats(moments + row * epilogue.moments.pitch, span[1])
        for t in range(count):
            _store_tile(y, tiles, first + t, span, (m + t * width, m_plane), epilogue, scratch, moments)


@kernel
def weight_gradient_tiles(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: Transformed,
    dy: Transformed,
    tiles: Tiles,
    gradient: PackedWeights,
    parts: int,
    iota: Ints,
    accumulate: bool,
) -> None:
    """Compute one panel and channel block of the weight gradient. Each `part` of the tiles has its own partial sum."""
    width, blocks = gradient.width, ceil_div(gradient.channels, x.block)
    groups = ceil_div(tiles.end - tiles.first, tiles.per_group)
    block, panel, part = job % blocks, job // blocks % gradient.panels, job // (blocks * gradient.panels)
    channels, columns = min(x.block, gradient.channels - block * x.block), min(width, gradient.filters - panel * width)
    u_plane, first_group = x.block * width + LANES, part * groups // parts
    for group in range(first_group, (part + 1) * groups // parts):
        first = tiles.first + group * tiles.per_group
        count = min(tiles.per_group, tiles.end - first)
        v = x.shared + (group * blocks + block) * PLANES * x.plane
        m = dy.shared + (group * gradient.panels + panel) * PLANES * dy.plane
        if not not_null(x.shared):
            v = scratch + PLANES * u_plane
            m = v + PLANES * x.plane
            for side in range(2):
                target, source, index = (m, dy, panel) if side else (v, x, block)
                _transform_tiles(target, target, source, tiles, first, (0, count), (index, index + 1))
        words, step = (count + 1) >> 1 if ukernel.paired else count, gemm.prefetch_step(ukernel, channels, width)
        for e in range(PLANES):
            c, a, b = (scratch + e * u_plane, iota, width), v + e * x.plane, m + e * dy.plane
            if not not_null(x.shared):
                _prefetch_tiles(x.source, 2 - x.padding, tiles, first + count, count, e, PLANES)
                _prefetch_tiles(dy.source, 0, tiles, first + count, count, e, PLANES)
                for side in range(2 * ukernel.paired):
                    plane, pitch, used = (b, width, columns) if side else (a, x.block, channels)
                    pairs.pair_halves(plane, plane, pitch, used, count)
            sizes, ahead = (channels, words, columns), (b + dy.plane, step)
            scaled_matmul(ukernel, c, (a, iota, x.offsets), a + words * x.block, b, sizes, group - first_group, ahead)
    target = gradient.data + ((part * gradient.panels + panel) * 9 * gradient.channels + block * x.block) * width
    for channel in range(channels):
        for j in range(0, width, LANES):
            taps = transforms.restore_filter(scratch + channel * width + j, u_plane)
            for tap in range(9):
                out = target + (tap * gradient.channels + channel) * width + j
                value = taps[tap] if j < columns else splat(0.0)
                store(out, value + load(out) if accumulate else value)
