"""Kernels that change a tensor's height and width: average pooling, upsampling, im2col and col2im."""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, copy_floats, pixel
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Floats
from darknetpy.jit.pointers import not_null
from darknetpy.jit.simd import load_first, splat, store_first
from darknetpy.jit.target import LANES

CHANNEL_BLOCK = 64


class Window(NamedTuple):
    h: int
    w: int
    stride_y: int
    stride_x: int
    top: int
    left: int


@inline
def _image_and_channels(job: int, channels: int) -> tuple[int, int, int]:
    blocks = ceil_div(channels, CHANNEL_BLOCK)
    start = job % blocks * CHANNEL_BLOCK
    return job // blocks, start, min(channels, start + CHANNEL_BLOCK)


@inline
def _double_row(source: Floats, x: TensorView, scale: float, upper: Floats, y: TensorView) -> None:
    """Upsample a row by 2. This fast path is for pixels of at most one vector, where loop overhead would dominate."""
    lower = upper + y.w * y.pitch
    for column in range(x.w):
        value, left = load_first(source + column * x.pitch, x.c) * scale, 2 * column * y.pitch
        store_first(upper + left, x.c, value)
        store_first(upper + left + y.pitch, x.c, value)
        store_first(lower + left, x.c, value)
        store_first(lower + left + y.pitch, x.c, value)


@inline
def _halve_row(upper: Floats, x: TensorView, scale: float, target: Floats, y: TensorView) -> None:
    for column in range(y.w):
        a = upper + 2 * column * x.pitch
        b = a + x.w * x.pitch
        above = load_first(a, x.c) + load_first(a + x.pitch, x.c)
        below = load_first(b, x.c) + load_first(b + x.pitch, x.c)
        store_first(target + column * y.pitch, x.c, (above + below) * scale)


@kernel
def upsample(job: int, x: TensorView, stride: int, scale: float, y: TensorView, accumulate: bool, rows: int) -> None:
    """Repeat each pixel `stride` times in both directions. A job takes `rows` rows of `x`, counted over all images."""
    for row in range(job * rows, min((job + 1) * rows, x.n * x.h)):
        if stride == 2 and x.c <= LANES and not accumulate:
            _double_row(pixel(x, 0, row, 0), x, scale, pixel(y, 0, 2 * row, 0), y)
            continue
        for line in range(row * stride, (row + 1) * stride):
            source, target = pixel(x, 0, row, 0), pixel(y, 0, line, 0)
            for _ in range(x.w):
                for _ in range(stride):
                    for c in range(0, x.c, LANES):
                        value = load_first(source + c, x.c - c) * scale
                        value = value + load_first(target + c, x.c - c) if accumulate else value
                        store_first(target + c, x.c - c, value)
                    target = target + y.pitch
                source = source + x.pitch


@kernel
def sum_blocks(job: int, x: TensorView, factor: TensorView, scale: float, y: TensorView, accumulate: bool) -> None:
    """Set each pixel of `y` to `scale` times the sum over its block of `x`, multiplied by `factor` if given."""
    line, start, end = _image_and_channels(job, x.c)
    image, row, h, w = line // y.h, line % y.h, x.h // y.h, x.w // y.w
    if h == w == 2 and x.c <= LANES and not (accumulate or not_null(factor.data)):
        _halve_row(pixel(x, image, 2 * row, 0), x, scale, pixel(y, image, row, 0), y)
        return
    for column in range(y.w):
        for c in range(start, end, LANES):
            total, target = splat(0.0), pixel(y, image, row, column) + c
            for i in range(row * h, (row + 1) * h):
                row_total = splat(0.0)
                for j in range(column * w, (column + 1) * w):
                    value = load_first(pixel(x, image, i, j) + c, end - c)
                    if not_null(factor.data):
                        value = value * load_first(pixel(factor, image, i, j) + c, end - c)
                    row_total = row_total + value
                total = total + row_total
            total = total * scale
            if accumulate:  # even a load of no lanes would wait for the store before it
                total = total + load_first(target, end - c)
            store_first(target, end - c, total)


@kernel
def move_patches(
    job: int, x: TensorView, window: Window, rows: int, columns: int, flat: TensorView, back: bool
) -> None:
    """Run im2col from one image into its pixel of `flat`, as [position][tap][channel]. `back` adds col2im to `x`."""
    patch = flat.data + job * flat.pitch
    for position in range(rows * columns):
        top = position // columns * window.stride_y - window.top
        left = position % columns * window.stride_x - window.left
        for i in range(top, top + window.h):
            for j in range(left, left + window.w):
                cell = pixel(x, job, i, j)
                if not (0 <= i < x.h and 0 <= j < x.w):
                    clear_floats(patch, 0 if back else x.c)
                elif back:
                    for c in range(0, x.c, LANES):
                        store_first(cell + c, x.c - c, load_first(cell + c, x.c - c) + load_first(patch + c, x.c - c))
                else:
                    copy_floats(patch, cell, x.c)
                patch = patch + x.c


@kernel
def average_pool(job: int, x: TensorView, window: Window, reciprocals: Floats, y: TensorView) -> None:
    """Compute one output row. `reciprocals` holds 1 / each row's window height, then 1 / each column's width."""
    image, row = job // y.h, job % y.h
    top = row * window.stride_y - window.top
    for column in range(y.w):
        left, reciprocal = column * window.stride_x - window.left, reciprocals[row] * reciprocals[y.h + column]
        for c in range(0, x.c, LANES):
            total = splat(0.0)
            for i in range(max(top, 0), min(top + window.h, x.h)):
                for j in range(max(left, 0), min(left + window.w, x.w)):
                    total = total + load_first(pixel(x, image, i, j) + c, x.c - c)
            store_first(pixel(y, image, row, column) + c, x.c - c, total * reciprocal)


@inline
def _covering(position: int, size: int, stride: int, count: int) -> tuple[int, int]:
    """Return the range of windows that contain `position`, which counts from the start of the padding."""
    return max((position - size) // stride + 1, 0), min(position // stride + 1, count)


@kernel
def average_pool_backward(
    job: int, dy: TensorView, window: Window, reciprocals: Floats, dx: TensorView, accumulate: bool
) -> None:
    """Compute one row of `dx`. Each pixel gathers from its windows, so no two jobs write to the same address."""
    image, row = job // dx.h, job % dx.h
    top, bottom = _covering(row + window.top, window.h, window.stride_y, dy.h)
    for column in range(dx.w):
        left, right = _covering(column + window.left, window.w, window.stride_x, dy.w)
        for c in range(0, dx.c, LANES):
            target = pixel(dx, image, row, column) + c
            total = load_first(target, dx.c - c if accumulate else 0)
            for i in range(top, bottom):
                for j in range(left, right):
                    reciprocal = reciprocals[i] * reciprocals[dy.h + j]
                    total = total + load_first(pixel(dy, image, i, j) + c, dx.c - c) * reciprocal
            store_first(target, dx.c - c, total)
