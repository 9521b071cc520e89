"""Convolution as im2col and GEMM, where im2col is only the tile's offset tables.

A job copies the input rows that it needs, with their zero padding, into a strip in its scratch memory. The forward
pass, the data gradient and depthwise layers all run `convolve`; they differ in their tables and packed filters.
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
from darknetpy.backends.cpu.kernels.normalization import moments_of, store_moments
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, copy_floats, copy_rows, is_far, pixel
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, inline, kernel
from darknetpy.jit.pointers import call_at, floats_at, given
from darknetpy.jit.simd import load, maximum, store_first
from darknetpy.jit.target import LANES


class Strips(NamedTuple):
    """The output cut into strips of whole rows, and the input that one strip reads."""

    h: int  # of the output
    w: int
    rows: int  # per strip
    per_image: int
    stride: int  # input rows per output row
    span: int  # input rows under one output row
    top: int  # padding
    left: int
    width: int  # staged pixels per row
    pitch: int  # staged floats per pixel
    planes: int  # more than 1 where the input is NCHW, and each channel is staged as an image of its own
    size: int  # staged floats per plane; 0 where the input is read in place
    group_step: int  # input channels between groups
    pixels: Ints  # offsets of each output's window
    patch: Ints  # offsets within a window, by tap, then channel


class Target(NamedTuple):
    """Where a strip's outputs go, in pixels. The data gradient of a strided layer fills every nth pixel."""

    data: Floats
    pitch: int
    channels: int
    image_step: int
    row_step: int
    pixels: Ints


@inline
def _stage(staged: Floats, x: TensorView, strips: Strips, image: int, first_row: int, rows: int, group: int) -> Floats:
    channel = group * strips.group_step
    if strips.size == 0:
        return pixel(x, image, first_row, 0) + channel
    pitch, channels = strips.pitch, min(strips.group_step, x.c - channel)
    before = min(max(strips.left, 0), strips.width)
    inside = max(0, min(x.w + strips.left, strips.width) - before)
    for plane in range(strips.planes):
        for row in range((rows - 1) * strips.stride + strips.span):
            target = staged + plane * strips.size + row * strips.width * pitch
            source_row = first_row * strips.stride - strips.top + row
            copied = inside if 0 <= source_row < x.h else 0
            source = pixel(x, image * strips.planes + plane, source_row, before - strips.left) + channel
            clear_floats(target, before * pitch)
            if pitch == x.pitch and pitch == channels:
                copy_floats(target + before * pitch, source, copied * pitch)
            else:
                copy_rows(target + before * pitch, pitch, source, x, copied, channels)
            clear_floats(target + (before + copied) * pitch, (strips.width - before - copied) * pitch)
    return staged


@inline
def _after_strip(scratch: Floats, strips: Strips) -> Floats:
    return scratch + (strips.planes * strips.size // LANES + 2) * LANES


@inline
def _next_rows(x: TensorView, strips: Strips, image: int, first_row: int, steps: int) -> tuple[Floats, int]:
    """The next strip's input, and the step that prefetches it over `steps` steps of the tile."""
    rows = strips.rows * strips.stride
    row = first_row * strips.stride + rows + strips.span - strips.stride - strips.top
    step = min(16, -(-rows * x.w * x.pitch // steps)) if is_far(x) and strips.planes == 1 else 0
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
    tile: Microkernel,
    x: TensorView,
    strips: Strips,
    bank: PackedWeights,
    y: Target,
    finish: Epilogue,
    split: Split,
    depth_block: int,
) -> None:
    strip, first_panel = place_in(split, job)
    image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
    rows = min(strips.rows, strips.h - first_row)
    count, depth, response = rows * strips.w, bank.taps * bank.channels, finish.response
    first = image * y.image_step + (first_row // 2 if finish.pooled else first_row) * y.row_step
    steps = -(-count // tile.height) * depth
    ahead, step = _next_rows(x, strips, image, first_row, steps * split.panels_per_block)
    if split.block_major:
        step = prefetch_step(tile, count, bank.width)
    a = scratch
    for panel in range(first_panel, min(first_panel + split.panels_per_block, bank.groups * bank.panels)):
        group, start = panel // bank.panels, panel % bank.panels * bank.width
        if panel == first_panel or start == 0:
            a = _stage(scratch, x, strips, image, first_row, rows, group)
        channel = group * bank.filters + start
        columns = min(bank.width, bank.filters - start, y.channels - channel)
        out = y.data + first * y.pitch + channel
        c, pitch = (_after_strip(scratch, strips), bank.width) if finish.pooled else (out, y.pitch)
        for block in range(-(-depth // depth_block)):
            k = block * depth_block
            b, size = bank.data + (panel * depth + k) * bank.width, min(depth_block, depth - k)
            scale = response.scale + channel if given(response.scale) and k + size == depth else floats_at(0)
            operands = (c, y.pixels, pitch, a, strips.pixels, strips.patch + k, b, count, size, columns)
            ending = (scale, response.shift + channel, response.slope)
            following = b + size * bank.width if split.block_major else ahead + (panel - first_panel) * steps * step
            call_at(tile.address, (*operands, finish.accumulate + block, *ending, following, step))
        if finish.pooled:
            _pool_rows(out, y.pitch, c, bank.width, rows, strips.w, columns)
        elif is_unfinished(finish):
            finish_pixels(finish, out, y.pitch, first, count, channel, columns)
        elif given(finish.moments.data):
            moments = moments_of(finish.moments, strip) + channel
            store_moments(moments, finish.moments.pitch, out, y.pitch, count, columns)


@kernel
def weight_gradient(
    job: int,
    scratch: Floats,
    tile: Microkernel,
    x: TensorView,
    strips: Strips,
    gradient: PackedWeights,
    dy: TensorView,
    split: Split,
    counting: Ints,
    accumulate: bool,
) -> None:
    """The same product with the tables swapped. Each part of the strips sums into a bank of its own."""
    part, first_panel = place_in(split, job)
    panels, depth, total = gradient.groups * gradient.panels, gradient.taps * gradient.channels, dy.n * strips.per_image
    first_strip, b = part * total // split.parts, _after_strip(scratch, strips)
    a = scratch
    for strip in range(first_strip, (part + 1) * total // split.parts):
        image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
        rows = min(strips.rows, strips.h - first_row)
        count = rows * strips.w
        steps = -(-depth // tile.height) * count
        ahead, step = _next_rows(x, strips, image, first_row, steps * split.panels_per_block)
        for panel in range(first_panel, min(first_panel + split.panels_per_block, panels)):
            group, start = panel // gradient.panels, panel % gradient.panels * gradient.width
            if panel == first_panel or start == 0:
                a = _stage(scratch, x, strips, image, first_row, rows, group)
            channel = group * gradient.filters + start
            columns = min(gradient.width, gradient.filters - start, dy.c - channel)
            copy_rows(b, gradient.width, pixel(dy, image, first_row, 0) + channel, dy, count, columns)
            c = gradient.data + (part * panels + panel) * depth * gradient.width
            sizes, resume = (depth, count, gradient.width), accumulate + strip - first_strip
            following = (ahead + (panel - first_panel) * steps * step, step)
            multiply(tile, (c, counting, gradient.width), (a, strips.patch, strips.pixels), b, sizes, resume, following)


@kernel
def scatter_gradient(
    job: int,
    scratch: Floats,
    tile: Microkernel,
    dy: TensorView,
    turned: PackedWeights,
    dx: TensorView,
    stride: int,
    sources: Ints,
    targets: Ints,
    counting: Ints,
    accumulate: bool,
) -> None:
    """The data gradient of one image as GEMM and col2im, for channels too few to fill a vector.

    A row of a window is contiguous in dx, and serves as the tile's columns. One product covers a column of outputs,
    whose windows' rows never overlap.
    """
    if not accumulate:
        clear_floats(pixel(dx, job, 0, 0), dx.h * dx.w * dx.pitch)
    for column in range(dy.w):
        a = (pixel(dy, job, 0, column), sources, counting)
        for panel in range(turned.panels):
            start = panel * turned.width
            sizes = (dy.h, dy.c, min(turned.width, turned.filters - start))
            for row in range(turned.taps):
                c = (pixel(dx, job, row, column * stride) + start, targets, dx.pitch)
                b = turned.data + (panel * turned.taps + row) * dy.c * turned.width
                multiply(tile, c, a, b, sizes, 1, (b, 0))
