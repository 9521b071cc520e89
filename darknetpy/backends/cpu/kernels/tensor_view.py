"""The NHWC view through which kernels address tensors, and helpers that load and copy its pixels."""

from typing import NamedTuple

from darknetpy.jit.kernel import inline
from darknetpy.jit.kinds import Values
from darknetpy.jit.simd import Vec, copy_first, load_first, prefetch, store_first
from darknetpy.jit.target import LANES, TARGET

_PIXELS_AHEAD = 32
_CACHE_BYTES = TARGET.fitted(1 << 19)


class TensorView(NamedTuple):
    """An NHWC tensor. Pixels are `pitch` values apart, so a view can be a slice of a wider tensor's channels."""

    data: Values
    n: int
    h: int
    w: int
    c: int
    pitch: int


def is_large(x: TensorView) -> bool:
    """Return whether the view's whole tensor is too large to stay in the cache, so that prefetching it pays."""
    return 4 * x.data.buffer.floats > _CACHE_BYTES


@inline
def pixel(x: TensorView, image: int, row: int, column: int) -> Values:
    return x.data + ((image * x.h + row) * x.w + column) * x.pitch


@inline
def pixel_span(x: TensorView, job: int, per_job: int) -> tuple[int, int]:
    return job * per_job, min((job + 1) * per_job, x.n * x.h * x.w)


@inline
def stream_load(pointer: Values, count: int, pitch: int) -> Vec:
    """Load `count` channels of a pixel, and prefetch the same channels of a later pixel."""
    prefetch(pointer + pitch * _PIXELS_AHEAD)
    return load_first(pointer, count)


@inline
def copy_floats(target: Values, source: Values, count: int) -> None:
    for i in range(0, count, LANES):
        copy_first(target + i, count - i, source + i, count - i)


@inline
def clear_floats(target: Values, count: int) -> None:
    for i in range(0, count, LANES):
        store_first(target + i, count - i, 0.0)
