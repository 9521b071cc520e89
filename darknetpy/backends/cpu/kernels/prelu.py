"""Rectifiers with any slope: one for each channel, or one that is `shared`."""

from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel_span
from darknetpy.jit.kernel import Floats, inline, kernel
from darknetpy.jit.simd import Vec, load_first, minimum, splat, store_first, where
from darknetpy.jit.target import LANES


@inline
def _slope(slopes: Floats, shared: bool, c: int, left: int) -> Vec:
    return splat(slopes[0]) if shared else load_first(slopes + c, left)


@kernel
def rectify(
    job: int, scratch: Floats, x: TensorView, slopes: Floats, shared: bool, y: TensorView, per_job: int
) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            left = x.c - c
            value = load_first(x.data + p * x.pitch + c, left)
            value = where(value > 0.0, value, value * _slope(slopes, shared, c, left))
            store_first(y.data + p * y.pitch + c, left, value)


@kernel
def rectify_backward(
    job: int,
    scratch: Floats,
    x: TensorView,
    slopes: Floats,
    shared: bool,
    dy: TensorView,
    dx: TensorView,
    accumulate: bool,
    per_job: int,
) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            left, target = x.c - c, dx.data + p * dx.pitch + c
            g = load_first(dy.data + p * dy.pitch + c, left)
            g = where(load_first(x.data + p * x.pitch + c, left) > 0.0, g, g * _slope(slopes, shared, c, left))
            store_first(target, left, g + load_first(target, left if accumulate else 0))


@kernel
def sum_slope_gradients(job: int, scratch: Floats, x: TensorView, dy: TensorView, sums: Sums, per_job: int) -> None:
    first, end = pixel_span(x, job, per_job)
    for c in range(0, x.c, LANES):
        left, total = x.c - c, splat(0.0)
        for p in range(first, end):
            negative = minimum(0.0, load_first(x.data + p * x.pitch + c, left))
            total = total + negative * load_first(dy.data + p * dy.pitch + c, left)
        store_first(sums.data + job * sums.pitch + c, left, total)


@kernel
def fold_slope_gradients(job: int, scratch: Floats, sums: Sums, channels: int, shared: bool, gradient: Floats) -> None:
    for c in range(channels):
        total = 0.0
        for part in range(sums.parts):
            total += sums.data[part * sums.pitch + c]
        gradient[0 if shared else c] += total
