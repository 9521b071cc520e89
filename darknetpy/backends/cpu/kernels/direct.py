"""Convolution as an indirect GEMM: the microkernel's offset tables take the place of an im2col matrix.

A job computes a strip of output rows. It first packs the input rows under them, with zero padding, into its scratch
memory. The forward pass, the data gradient and depthwise layers all run `convolve`, with different tables and weights.
In mixed precision, the packed strip is then paired in place (`pairs.py`).
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels import gemm, pairs
from darknetpy.backends.cpu.kernels.gemm import Epilogue, JobGrid, PackedWeights, matmul, scaled_matmul
from darknetpy.backends.cpu.kernels.normalization import moments_of, store_moments
from darknetpy.backends.cpu.kernels.pairs import Rows
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, copy_floats, copy_rows, is_large, pixel
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, ceil_div, inline, kernel
from darknetpy.jit.pointers import call_at, floats_at, not_null
from darknetpy.jit.simd import load, maximum, store_first
from darknetpy.jit.target import LANES


class Strips(NamedTuple):
    """The division of the output into strips of whole rows, and the layout of one strip's packed input."""

    h: int  # of the output
    w: int
    rows: int  # per strip
    per_image: int
    stride: int  # input rows per output row
    span: int  # input rows under one output row
    top: int  # padding
    left: int
    width: int  # packed pixels per row
    pitch: int  # packed floats per pixel
    planes: int  # more than 1 where the input is NCHW, and each channel is packed as an image of its own
    size: int  # packed floats per plane; 0 where the input is read in place
    group_step: int  # input channels between groups
    pixels: Ints  # offsets of each output's window
    patch: Ints  # offsets within a window, by tap, then channel


class Destination(NamedTuple):
    """Where a strip's outputs go, with steps in pixels. A strided layer's data gradient fills every nth pixel."""

    data: Floats
    pitch: int
    channels: int
    image_step: int
    row_step: int
    pixels: Ints


@inline
def _pack_strip(
    packed: Floats, x: TensorView, strips: Strips, image: int, first_row: int, rows: int, group: int
) -> Floats:
    channel = group * strips.group_step
    if strips.size == 0:
        return pixel(x, image, first_row, 0) + channel
    pitch, channels = strips.pitch, min(strips.group_step, x.c - channel)
    before = min(max(strips.left, 0), strips.width)
    inside = max(0, min(x.w + strips.left, strips.width) - before)
    for plane in range(strips.planes):
        for row in range((rows - 1) * strips.stride + strips.span):
            target = packed + plane * strips.size + row * strips.width * pitch
            source_row = first_row * strips.stride - strips.top + row
            copied = inside if 0 <= source_row < x.h else 0
            source = pixel(x, image * strips.planes + plane, source_row, before - strips.left) + channel
            clear_floats(target, before * pitch)
            if pitch == x.pitch and pitch == channels:
                copy_floats(target + before * pitch, source, copied * pitch)
            else:
                copy_rows(target + before * pitch, pitch, source, x, copied, channels)
            clear_floats(target + (before + copied) * pitch, (strips.width - before - copied) * pitch)
    return packed


@inline
def _after_strip(scratch: Floats, strips: Strips) -> Floats:
    return scratch + (strips.planes * strips.size // LANES + 2) * LANES


@inline
def _packed_pixels(strips: Strips, rows: int) -> int:
    return ((rows - 1) * strips.stride + strips.span) * strips.width


@inline
def _pair_channels(packed: Floats, source: Rows, scales: Floats, strips: Strips, rows: int, taps: int) -> None:
    """Pair each pixel's channels. Pixels share one scale, unless each is the whole window of one output."""
    pixels = _packed_pixels(strips, rows)
    pairs.measure_rows(scales, source[0], source[1], pixels, strips.group_step)
    if pixels != rows * strips.w or taps > 1:
        pairs.share_longest(scales, pixels, taps)
    pairs.pair_rows((packed, strips.pitch), (scales, 1), source, scales, pixels, strips.group_step)


@inline
def _pair_rows(packed: Floats, scales: Floats, strips: Strips, half: int, taps: int) -> None:
    """Pair the input under `half` output rows with that under the next `half`. Write a scale per tap and channel."""
    pixels, channels = _packed_pixels(strips, 2 * half), strips.group_step
    words = pairs.pair_columns(packed, packed, strips.pitch, channels, 1, pixels, half * strips.stride * strips.width)
    for tap in range(taps):
        copy_floats(scales + tap * channels, packed + words * strips.pitch, channels)


@inline
def _next_rows(x: TensorView, strips: Strips, image: int, first_row: int, steps: int) -> tuple[Floats, int]:
    """Return the next strip's input, and the stride that prefetches it over `steps` microkernel iterations."""
    rows = strips.rows * strips.stride
    row = first_row * strips.stride + rows + strips.span - strips.stride - strips.top
    step = min(16, ceil_div(rows * x.w * x.pitch, steps)) if is_large(x) and strips.planes == 1 else 0
    return pixel(x, image, row, 0), step


@inline
def _pool_rows(y: Floats, pitch: int, source: Floats, width: int, rows: int, w: int, columns: int) -> None:
    for row in range(rows // 2):
        for j in range(0, columns, LANES):
            upper, target = source + 2 * row * w * width + j, y + row * (w // 2) * pitch + j
            for column in range(w // 2):
                a = upper + 2 * column * width
                b = a + w * width
                best = maximum(maximum(load(a), load(a + width)), maximum(load(b), load(b + width)))
                store_first(target + column * pitch, columns - j, best)


@kernel
def convolve(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: TensorView,
    strips: Strips,
    weights: PackedWeights,
    y: Destination,
    epilogue: Epilogue,
    grid: JobGrid,
    depth_block: int,
) -> None:
    strip, first_panel = gemm.locate_job(grid, job)
    image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
    rows = min(strips.rows, strips.h - first_row)
    count, depth, post_op = rows * strips.w, weights.taps * weights.channels, epilogue.post_op
    first = image * y.image_step + (first_row // 2 if epilogue.pooled else first_row) * y.row_step
    steps = ceil_div(count, ukernel.mr) * depth
    ahead, step = _next_rows(x, strips, image, first_row, steps * grid.panels_per_block)
    if grid.block_major:
        step = gemm.prefetch_step(ukernel, count, weights.width)
    a, scales = scratch, _after_strip(scratch, strips)
    # Such a strip is one run of x's pixels, which can be paired without a copy.
    is_flat = (
        weights.taps == strips.stride == strips.w == x.w == 1 and strips.h == x.h and strips.top == strips.left == 0
    )
    unpooled = scales + (ceil_div(_packed_pixels(strips, rows), LANES) * LANES if ukernel.paired else 0)
    for panel in range(first_panel, min(first_panel + grid.panels_per_block, weights.groups * weights.panels)):
        group, start = panel // weights.panels, panel % weights.panels * weights.width
        if panel == first_panel or start == 0:
            source = pixel(x, image, first_row, 0) + group * strips.group_step, x.pitch
            if not (ukernel.paired and is_flat):
                a = _pack_strip(scratch, x, strips, image, first_row, rows, group)
                source = a, strips.pitch
            if ukernel.paired:
                _pair_channels(a, source, scales, strips, rows, weights.taps)
        channel = group * weights.filters + start
        columns = min(weights.width, weights.filters - start, y.channels - channel)
        out = y.data + first * y.pitch + channel
        c, pitch = (unpooled, weights.width) if epilogue.pooled else (out, y.pitch)
        for block in range(ceil_div(depth, depth_block)):
            k = block * depth_block
            b, size = weights.data + (panel * (depth + ukernel.paired) + k) * weights.width, min(depth_block, depth - k)
            scale = post_op.scale + channel if not_null(post_op.scale) and k + size == depth else floats_at(0)
            operands = (c, y.pixels, pitch, a, strips.pixels, strips.patch + k, b, count, size, columns)
            post_op_arguments = (scale, post_op.shift + channel, post_op.slope)
            upcoming = b + size * weights.width if grid.block_major else ahead + (panel - first_panel) * steps * step
            call_at(
                ukernel.address, (*operands, epilogue.accumulate + block, *post_op_arguments, upcoming, step, scales)
            )
        if epilogue.pooled:
            _pool_rows(out, y.pitch, c, weights.width, rows, strips.w, columns)
        elif gemm.needs_epilogue_pass(epilogue):
            gemm.apply_epilogue(epilogue, out, y.pitch, first, count, channel, columns)
        elif not_null(epilogue.moments.data):
            moments = moments_of(epilogue.moments, strip) + channel
            store_moments(moments, epilogue.moments.pitch, out, y.pitch, count, columns)


@kernel
def weight_gradient(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    x: TensorView,
    strips: Strips,
    gradient: PackedWeights,
    dy: TensorView,
    grid: JobGrid,
    iota: Ints,
    accumulate: bool,
) -> None:
    """Compute the weight gradient by swapping the two offset tables. Each part of the strips has its own output."""
    part, first_panel = gemm.locate_job(grid, job)
    panels, depth, total = gradient.groups * gradient.panels, gradient.taps * gradient.channels, dy.n * strips.per_image
    first_strip, b = part * total // grid.parts, _after_strip(scratch, strips)
    a, scales = scratch, b + (strips.rows * strips.w + 2) * gradient.width
    for strip in range(first_strip, (part + 1) * total // grid.parts):
        image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
        rows = min(strips.rows, strips.h - first_row)
        # To be paired, an odd number of rows gets one more, whose gradient is 0.
        half = (rows + 1) >> 1
        count, words = rows * strips.w, (half if ukernel.paired else rows) * strips.w
        steps = ceil_div(depth, ukernel.mr) * words
        ahead, step = _next_rows(x, strips, image, first_row, steps * grid.panels_per_block)
        for panel in range(first_panel, min(first_panel + grid.panels_per_block, panels)):
            group, start = panel // gradient.panels, panel % gradient.panels * gradient.width
            if panel == first_panel or start == 0:
                a = _pack_strip(scratch, x, strips, image, first_row, 2 * half if ukernel.paired else rows, group)
                if ukernel.paired:
                    _pair_rows(a, scales, strips, half, gradient.taps)
            channel = group * gradient.filters + start
            columns = min(gradient.width, gradient.filters - start, dy.c - channel)
            copy_rows(b, gradient.width, pixel(dy, image, first_row, 0) + channel, dy, count, columns)
            if ukernel.paired:
                pairs.pair_columns(b, b, gradient.width, gradient.width, 1, count, words)
            c = (gradient.data + (part * panels + panel) * depth * gradient.width, iota, gradient.width)
            sizes, add_to_c = (depth, words, gradient.width), accumulate + strip - first_strip
            upcoming = (ahead + (panel - first_panel) * steps * step, step)
            scaled_matmul(ukernel, c, (a, strips.patch, strips.pixels), scales, b, sizes, add_to_c, upcoming)


@kernel
def scatter_gradient(
    job: int,
    ukernel: Microkernel,
    dy: TensorView,
    transposed: PackedWeights,
    dx: TensorView,
    stride: int,
    sources: Ints,
    targets: Ints,
    iota: Ints,
    accumulate: bool,
) -> None:
    """Compute one image's data gradient as GEMM and col2im, for layers whose channels cannot fill a vector.

    A row of a window is contiguous in `dx`, so it serves as a row of C. One GEMM covers a column of outputs, because
    the same row of their windows never overlaps.
    """
    if not accumulate:
        clear_floats(pixel(dx, job, 0, 0), dx.h * dx.w * dx.pitch)
    for column in range(dy.w):
        a = (pixel(dy, job, 0, column), sources, iota)
        for panel in range(transposed.panels):
            start = panel * transposed.width
            sizes = (dy.h, dy.c, min(transposed.width, transposed.filters - start))
            for row in range(transposed.taps):
                c = (pixel(dx, job, row, column * stride) + start, targets, dx.pitch)
                b = transposed.data + (panel * transposed.taps + row) * dy.c * transposed.width
                matmul(ukernel, c, a, b, sizes, 1, (b, 0))
