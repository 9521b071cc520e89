"""PReLU kernels, with a slope for each channel or one `shared` slope."""

from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel_span
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats
from darknetpy.jit.simd import Vec, load_first, minimum, splat, store_first, where
from darknetpy.jit.target import LANES


@inline
def _slope(slopes: Floats, shared: bool, c: int, rest: int) -> Vec:
    return splat(slopes[0]) if shared else load_first(slopes + c, rest)


@kernel
def prelu(job: int, x: TensorView, slopes: Floats, shared: bool, y: TensorView, per_job: int) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            rest = x.c - c
            value = load_first(x.data + p * x.pitch + c, rest)
            value = where(value > 0.0, value, value * _slope(slopes, shared, c, rest))
            store_first(y.data + p * y.pitch + c, rest, value)


@kernel
def prelu_backward(
    job: int,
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
            rest, target = x.c - c, dx.data + p * dx.pitch + c
            g = load_first(dy.data + p * dy.pitch + c, rest)
            g = where(load_first(x.data + p * x.pitch + c, rest) > 0.0, g, g * _slope(slopes, shared, c, rest))
            store_first(target, rest, g + load_first(target, rest if accumulate else 0))


@kernel
def sum_slope_gradients(job: int, x: TensorView, dy: TensorView, sums: Sums, per_job: int) -> None:
    first, end = pixel_span(x, job, per_job)
    for c in range(0, x.c, LANES):
        rest, total = x.c - c, splat(0.0)
        for p in range(first, end):
            negative = minimum(0.0, load_first(x.data + p * x.pitch + c, rest))
            total = total + negative * load_first(dy.data + p * dy.pitch + c, rest)
        store_first(sums.data + job * sums.pitch + c, rest, total)


@kernel
def reduce_slope_gradients(job: int, sums: Sums, channels: int, shared: bool, gradient: Floats) -> None:
    for c in range(channels):
        total = 0.0
        for part in range(sums.parts):
            total += sums.data[part * sums.pitch + c]
        gradient[0 if shared else c] += total
