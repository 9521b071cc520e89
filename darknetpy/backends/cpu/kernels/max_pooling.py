"""Max pooling. A cell outside the image reads the nearest pixel inside, which its window holds anyway."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel, stream_load
from darknetpy.jit.kinds import Fixed, Floats
from darknetpy.jit.routine import traced_kernel
from darknetpy.jit.simd import load, load_first, maximum, splat, store, store_first, where
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Variable, larger, loop, smaller

_UNROLLED = 16  # cells


class MaxWindow(NamedTuple):
    h: Fixed
    w: Fixed
    stride_y: int
    stride_x: int
    top: int
    left: int

    def rows(self, x: TensorView, row: Any, unrolled: bool) -> Iterable[Any]:
        return _cells(row * self.stride_y - self.top, self.h, x.h, unrolled)

    def columns(self, x: TensorView, column: Any, unrolled: bool) -> Iterable[Any]:
        return _cells(column * self.stride_x - self.left, self.w, x.w, unrolled)


def _cells(first: Any, size: int, length: Any, unrolled: bool) -> Iterable[Any]:
    if unrolled:
        return [smaller(larger(first + index, 0), length - 1) for index in range(size)]
    return loop(larger(first, 0), smaller(first + size, length))


@traced_kernel
def max_pool(job: int, scratch: Floats, x: TensorView, window: MaxWindow, y: TensorView, width: int) -> None:
    """Compute one output row, from the maxima of the columns under it. Each has `width` floats of scratch memory."""
    image, row = job // y.h, job % y.h
    for column in loop(0, x.w):
        for c in loop(0, x.c, LANES):
            best = Variable(splat(-math.inf))
            for i in window.rows(x, row, window.h <= _UNROLLED):
                best.value = maximum(best.value, load_first(pixel(x, image, i, 0) + column * x.pitch + c, x.c - c))
            store(scratch + column * width + c, best.value)
    for column in loop(0, y.w):
        for c in loop(0, x.c, LANES):
            best = Variable(splat(-math.inf))
            for j in window.columns(x, column, window.w <= _UNROLLED):
                best.value = maximum(best.value, load(scratch + j * width + c))
            store_first(pixel(y, image, row, column) + c, x.c - c, best.value)


@traced_kernel
def max_pool_backward(
    job: int,
    x: TensorView,
    window: MaxWindow,
    y: TensorView,
    dy: TensorView,
    dx: TensorView,
    accumulate: Fixed,
    rows: int,
    channels: int,
) -> None:
    """Route each gradient to its window's first maximum. A job takes `rows` rows of y, and so many of its channels."""
    blocks, unrolled = (x.c + channels - 1) // channels, window.h * window.w <= _UNROLLED
    first, start = job // blocks * rows, job % blocks * channels
    for line in loop(first, first + rows):
        image, row = line // y.h, line % y.h
        for column in loop(0, y.w):
            for c in loop(start, smaller(x.c, start + channels), LANES):
                best = stream_load(pixel(y, image, row, column) + c, x.c - c, y.pitch)
                g = Variable(stream_load(pixel(dy, image, row, column) + c, x.c - c, dy.pitch))
                for i in window.rows(x, row, unrolled):
                    for j in window.columns(x, column, unrolled):
                        is_max = stream_load(pixel(x, image, i, j) + c, x.c - c, x.pitch).equals(best)
                        target, share = pixel(dx, image, i, j) + c, where(is_max, g.value, 0.0)
                        store_first(
                            target, x.c - c, share + stream_load(target, x.c - c, dx.pitch) if accumulate else share
                        )
                        g.value = where(is_max, 0.0, g.value)
