"""Convolution as an indirect GEMM: the microkernel's offset tables take the place of an im2col matrix.

A job computes a strip of output rows. It first packs the input rows under them, with zero padding, into its scratch
memory. The forward pass, the data gradient and depthwise layers all run `convolve`, with different tables and weights.
A 1x1 convolution needs no packing if its input already has the microkernel's format.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels import gemm
from darknetpy.backends.cpu.kernels.epilogue import Coefficients
from darknetpy.backends.cpu.kernels.gemm import CACHE_LINE, JobGrid, PackedWeights, matmul
from darknetpy.backends.cpu.kernels.normalization import Sums, moments_of, store_moments
from darknetpy.backends.cpu.kernels.strips import Source, Strips
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, pixel
from darknetpy.backends.cpu.microkernel import Microkernel, Operands
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import ELEMENTS, Bytes, Floats, Ints, Kind
from darknetpy.jit.pointers import address, call_at
from darknetpy.jit.routine import routine
from darknetpy.jit.simd import load, maximum, store_first
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import loop


class Destination(NamedTuple):
    """Where a strip's outputs go, with steps in pixels. A strided layer's data gradient fills every nth pixel."""

    y: Source
    residual: Source
    image_step: int
    row_step: int
    pixels: Ints
    accumulate: bool
    moments: Sums
    repeats: int  # pixels that act as one, and that pooling and the moments must tell apart


class Routines(NamedTuple):
    """The addresses of a convolution's routines, or 0 for those that it does not need."""

    pack: int
    partial: int  # a microkernel without the epilogue, for all blocks of the depth but the last
    pool: int
    moments: int


class Typed(NamedTuple):
    output: Kind


@routine
def pool_rows(
    typed: Typed, data: Bytes, pitch: int, source: Floats, width: int, rows: int, w: int, columns: int
) -> None:
    y = data.to(ELEMENTS[typed.output])
    for row in loop(0, rows // 2):
        for j in loop(0, columns, LANES):
            upper, target = source + (2 * row * w * width + j), y + (row * (w // 2) * pitch + j)
            for column in loop(0, w // 2):
                a = upper + 2 * column * width
                b = a + w * width
                best = maximum(maximum(load(a), load(a + width)), maximum(load(b), load(b + width)))
                store_first(target + column * pitch, columns - j, best)


@routine
def strip_moments(
    typed: Typed, target: Floats, target_pitch: int, data: Bytes, pitch: int, count: int, columns: int
) -> None:
    store_moments(target, target_pitch, data.to(ELEMENTS[typed.output]), pitch, count, columns)


@inline
def _address(x: Source, index: int, channel: int) -> int:
    return address(x.data) + (index * x.pitch + channel) * x.item_size


@inline
def _next_rows(x: Source, strips: Strips, image: int, first_row: int, steps: int) -> tuple[int, int]:
    """Return the next strip's input, and the stride that prefetches it over `steps` microkernel iterations."""
    rows, row_bytes = strips.rows * strips.stride, x.w * x.pitch * x.item_size
    row = first_row * strips.stride + rows + strips.span - strips.stride - strips.top
    is_large = x.is_large and strips.planes == 1
    return _address(x, (image * x.h + row) * x.w, 0), min(CACHE_LINE, ceil_div(rows * row_bytes, steps)) * is_large


@kernel
def convolve(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    routines: Routines,
    x: Source,
    strips: Strips,
    weights: PackedWeights,
    to: Destination,
    coefficients: Coefficients,
    grid: JobGrid,
    panel_rows: int,
    depth_block: int,
    scales_at: int,
    unpooled_at: int,
) -> None:
    """The scratch memory holds the packed strip, then its scales, then the outputs that are yet to be pooled."""
    strip, first_panel = gemm.locate_job(grid, job)
    image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
    rows, scales, unpooled = min(strips.rows, strips.h - first_row), scratch + scales_at, scratch + unpooled_at
    count, depth = rows * strips.w, weights.taps * weights.channels
    first = image * to.image_step + (first_row // 2 if routines.pool else first_row) * to.row_step
    steps = ceil_div(count, ukernel.mr) * depth
    ahead, step = _next_rows(x, strips, image, first_row, steps * grid.panels_per_block)
    if grid.block_major:
        step = gemm.prefetch_step(ukernel, count, weights.width)
    for panel in range(first_panel, min(first_panel + grid.panels_per_block, weights.groups * weights.panels)):
        group, start = panel // weights.panels, panel % weights.panels * weights.width
        a = address(scratch)
        if not routines.pack:
            a = _address(x, (image * x.h + first_row) * x.w, group * strips.group_step)
        elif panel == first_panel or start == 0:
            call_at(routines.pack, (scratch, scales, x, strips, (image, first_row, rows, group)))
        channel = group * weights.filters + start
        columns, out = min(weights.width, weights.filters - start, to.y.c - channel), _address(to.y, first, channel)
        c = (address(unpooled), to.pixels, weights.width) if routines.pool else (out, to.pixels, to.y.pitch)
        own = coefficients.scale + channel, coefficients.shift + channel, coefficients.slope
        epilogue = own, _address(to.residual, first, channel), to.residual.pitch
        for k in range(0, depth, depth_block):
            b, size = weights.data + (panel * panel_rows + k) * weights.width, min(depth_block, depth - k)
            next_b = b + (size if k + size < depth else panel_rows - k) * weights.width
            upcoming = address(next_b) if grid.block_major else ahead + (panel - first_panel) * steps * step
            operands = c, (a, strips.pixels, strips.patch + k), b, (count, size, columns), to.accumulate + k
            multiply = ukernel.address if k + size == depth else routines.partial
            call_at(multiply, (operands, upcoming, step, scales, 1, epilogue))
        n, pitch = to.repeats, to.y.pitch // to.repeats
        if routines.pool:
            call_at(routines.pool, (out, pitch, unpooled, weights.width // n, rows, strips.w * n, columns // n))
        if routines.moments:
            moments = moments_of(to.moments, strip) + channel
            call_at(routines.moments, (moments, to.moments.pitch, out, pitch, count * n, columns // n))


@kernel
def weight_gradient(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    pack_x: int,
    pack_dy: int,
    x: Source,
    strips: Strips,
    gradient: PackedWeights,
    dy: Source,
    grid: JobGrid,
    iota: Ints,
    accumulate: bool,
    panel_at: int,
    spare_at: int,
) -> None:
    """Compute the weight gradient by swapping the two offset tables. Each part of the strips has its own output."""
    part, first_panel = gemm.locate_job(grid, job)
    panels, depth, total = gradient.groups * gradient.panels, gradient.taps * gradient.channels, dy.n * strips.per_image
    first_strip, b, spare = part * total // grid.parts, scratch + panel_at, scratch + spare_at
    for strip in range(first_strip, (part + 1) * total // grid.parts):
        image, first_row = strip // strips.per_image, strip % strips.per_image * strips.rows
        rows = min(strips.rows, strips.h - first_row)
        words = (rows if ukernel.operands == Operands.FLOAT32 else (rows + 1) >> 1) * strips.w
        steps = ceil_div(depth, ukernel.mr) * words
        ahead, step = _next_rows(x, strips, image, first_row, steps * grid.panels_per_block)
        for panel in range(first_panel, min(first_panel + grid.panels_per_block, panels)):
            group, start = panel // gradient.panels, panel % gradient.panels * gradient.width
            a = address(scratch)
            if not pack_x:
                a = _address(x, (image * x.h + first_row) * x.w, group * strips.group_step)
            elif panel == first_panel or start == 0:
                call_at(pack_x, (scratch, spare, x, strips, (image, first_row, rows, group)))
            channel = group * gradient.filters + start
            columns = min(gradient.width, gradient.filters - start, dy.c - channel)
            source = _address(dy, (image * dy.h + first_row) * dy.w, channel)
            call_at(pack_dy, (b, gradient.width, source, dy.pitch, columns, rows * strips.w, words))
            c = (gradient.data + (part * panels + panel) * depth * gradient.width, iota, gradient.width)
            sizes, add_to_c = (depth, words, gradient.width), accumulate + strip - first_strip
            upcoming = (ahead + (panel - first_panel) * steps * step, step)
            matmul(ukernel, c, (a, strips.patch, strips.pixels), b, sizes, add_to_c, upcoming, (spare, 1))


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
