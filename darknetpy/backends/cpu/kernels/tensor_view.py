"""The NHWC view through which kernels address tensors, and helpers that load and copy its pixels."""

from typing import NamedTuple

from darknetpy.jit.kernel import Floats, inline
from darknetpy.jit.simd import Vec, load_first, prefetch, store, store_first
from darknetpy.jit.target import LANES, TARGET

_PIXELS_AHEAD = 32
_CACHE_FLOATS = TARGET.fitted(1 << 17)


class TensorView(NamedTuple):
    """An NHWC tensor. Pixels are `pitch` floats apart, so a view can be a slice of a wider tensor's channels."""

    data: Floats
    n: int
    h: int
    w: int
    c: int
    pitch: int


@inline
def pixel(x: TensorView, image: int, row: int, column: int) -> Floats:
    return x.data + ((image * x.h + row) * x.w + column) * x.pitch


@inline
def pixel_span(x: TensorView, job: int, per_job: int) -> tuple[int, int]:
    return job * per_job, min((job + 1) * per_job, x.n * x.h * x.w)


@inline
def stream_load(pointer: Floats, count: int, pitch: int) -> Vec:
    """Load `count` channels of a pixel, and prefetch the same channels of a later pixel."""
    prefetch(pointer + pitch * _PIXELS_AHEAD)
    return load_first(pointer, count)


@inline
def copy_floats(target: Floats, source: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store_first(target + i, count - i, load_first(source + i, count - i))


@inline
def clear_floats(target: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store_first(target + i, count - i, 0.0)


@inline
def is_large(x: TensorView) -> bool:
    """Return whether the tensor is too large to stay in the cache, so that prefetching pays."""
    return x.n * x.h * x.w * x.pitch > _CACHE_FLOATS


@inline
def copy_rows(target: Floats, width: int, source: Floats, x: TensorView, rows: int, columns: int) -> None:
    """Gather `columns` values of x's pixels into rows of `width`, padded with 0. May write a vector past the end."""
    pitch = x.pitch
    if width <= LANES and not is_large(x):
        for row in range(rows):
            store(target + row * width, load_first(source + row * pitch, columns))
    else:
        for row in range(rows):
            for i in range(0, width, LANES):
                store(target + row * width + i, stream_load(source + row * pitch + i, columns - i, pitch))
