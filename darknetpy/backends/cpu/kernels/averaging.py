"""Average pooling over any windows."""

from darknetpy.backends.cpu.jit import Floats, inline, kernel
from darknetpy.backends.cpu.kernels.maps import Map, pixel
from darknetpy.backends.cpu.kernels.pooling import Window
from darknetpy.backends.cpu.simd import load_first, splat, store_first
from darknetpy.backends.cpu.target import LANES


@kernel
def average_pool(job: int, scratch: Floats, x: Map, window: Window, shares: Floats, y: Map) -> None:
    """One output row. `shares` holds 1 / the divisor of each row of windows, then of each column."""
    image, row = job // y.h, job % y.h
    top = row * window.stride_y - window.top
    for column in range(y.w):
        left, share = column * window.stride_x - window.left, shares[row] * shares[y.h + column]
        for c in range(0, x.c, LANES):
            total = splat(0.0)
            for i in range(max(top, 0), min(top + window.h, x.h)):
                for j in range(max(left, 0), min(left + window.w, x.w)):
                    total = total + load_first(pixel(x, image, i, j) + c, x.c - c)
            store_first(pixel(y, image, row, column) + c, x.c - c, total * share)


@inline
def _covering(place: int, size: int, stride: int, count: int) -> tuple[int, int]:
    """The range of windows that hold a place, which is counted from the start of the padding."""
    return max((place - size) // stride + 1, 0), min(place // stride + 1, count)


@kernel
def average_pool_backward(
    job: int, scratch: Floats, dy: Map, window: Window, shares: Floats, dx: Map, accumulate: bool
) -> None:
    """One input row. Each cell gathers from its windows, so jobs never write to the same place."""
    image, row = job // dx.h, job % dx.h
    top, bottom = _covering(row + window.top, window.h, window.stride_y, dy.h)
    for column in range(dx.w):
        left, right = _covering(column + window.left, window.w, window.stride_x, dy.w)
        for c in range(0, dx.c, LANES):
            target = pixel(dx, image, row, column) + c
            total = load_first(target, dx.c - c if accumulate else 0)
            for i in range(top, bottom):
                for j in range(left, right):
                    total = total + load_first(pixel(dy, image, i, j) + c, dx.c - c) * (shares[i] * shares[dy.h + j])
            store_first(target, dx.c - c, total)
