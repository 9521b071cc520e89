"""Batch norm or bias, with the activation, a residual and 2x2 max pooling, in as few passes as the sums allow."""

import math
from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation, activate, gradient
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel, pixel_span, stream
from darknetpy.jit.kernel import Floats, inline, kernel
from darknetpy.jit.pointers import given
from darknetpy.jit.simd import Vec, load, load_first, maximum, minimum, splat, store_first, where
from darknetpy.jit.target import LANES

CHANNELS_PER_JOB = 16
_RUN = 32  # pixels that stay in the first-level cache while each vector of channels is summed

# Sums of raw squares would lose the variance where the mean is far from 0. So each part of the pixels has an origin
# among its own values, and sums its distances from that. These are the rows of a part's moments.
TOTAL, SQUARES, ORIGIN, COUNT = range(4)
MOMENT_ROWS = 4


class Sums(NamedTuple):
    """Sums per channel from each part of the pixels, as [part][row][pitch]. Gradients have two rows."""

    data: Floats
    parts: int
    pitch: int


class Norm(NamedTuple):
    scales: Floats
    biases: Floats
    rolling_mean: Floats
    rolling_variance: Floats
    inner_epsilon: float
    outer_epsilon: float
    momentum: float


class Statistics(NamedTuple):
    """Per channel. With g the gradient before the activation, dx = scale * g + tilt * (x - mean) + offset."""

    mean: Floats
    gain: Floats  # 1 / the divisor
    curvature: Floats  # the divisor's relative change with the sum of squares, doubled
    tilt: Floats
    offset: Floats


class Channels(NamedTuple):
    """Where pixels are narrower than a vector, passes take several as one, and arrays by channel repeat to match."""

    used: int
    repeats: int


@inline
def moments_of(sums: Sums, part: int) -> Floats:
    return sums.data + MOMENT_ROWS * part * sums.pitch


@inline
def _median(a: Vec, b: Vec, c: Vec) -> Vec:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@inline
def store_moments(target: Floats, target_pitch: int, x: Floats, pitch: int, count: int, columns: int) -> None:
    """The origin is a median, since one stray value would be as bad an origin as 0."""
    first, second, third = x + count * 2 // 7 * pitch, x + count * 4 // 7 * pitch, x + count * 6 // 7 * pitch
    for j in range(0, columns, LANES):
        left = columns - j
        origin = _median(load_first(first + j, left), load_first(second + j, left), load_first(third + j, left))
        total = load_first(x + j, left) - origin if count % 2 else splat(0.0)
        squares, other_total, other_squares = total * total, splat(0.0), splat(0.0)
        for p in range(count % 2, count, 2):  # two chains hide the latency of the sums
            a = load_first(x + p * pitch + j, left) - origin
            b = load_first(x + (p + 1) * pitch + j, left) - origin
            total, squares = total + a, squares + a * a
            other_total, other_squares = other_total + b, other_squares + b * b
        store_first(target + TOTAL * target_pitch + j, left, total + other_total)
        store_first(target + SQUARES * target_pitch + j, left, squares + other_squares)
        store_first(target + ORIGIN * target_pitch + j, left, origin)
        store_first(target + COUNT * target_pitch + j, left, count)


@kernel
def sum_moments(job: int, scratch: Floats, x: TensorView, sums: Sums, per_job: int) -> None:
    first, end = pixel_span(x, job, per_job)
    store_moments(moments_of(sums, job), sums.pitch, x.data + first * x.pitch, x.pitch, end - first, x.c)


@inline
def _mean_and_squares(sums: Sums, c: int, count: int) -> tuple[float, float]:
    """A channel's mean, and its squared distances from that. The parts move to one origin, in float64."""
    origin, total, squares = sums.data[ORIGIN * sums.pitch + c] + 0.0, 0.0, 0.0
    for part in range(sums.parts):
        rows = moments_of(sums, part) + c
        shift, own_total = rows[ORIGIN * sums.pitch] - origin, rows[TOTAL * sums.pitch]
        moved_total = own_total + shift * rows[COUNT * sums.pitch]
        total += moved_total
        squares += rows[SQUARES * sums.pitch] + shift * (own_total + moved_total)
    return origin + total / count, max(squares - total * total / count, 0.0)


@inline
def _totals(sums: Sums, channel: int, end: int, step: int) -> tuple[float, float]:
    first, second = 0.0, 0.0
    for part in range(sums.parts):
        for c in range(channel, end, step):
            first += sums.data[2 * part * sums.pitch + c]
            second += sums.data[(2 * part + 1) * sums.pitch + c]
    return first, second


@inline
def _repeat(values: Floats, c: int, channels: Channels, value: float) -> None:
    for copy in range(channels.repeats):
        values[c + copy * channels.used] = value


@kernel
def repeat_response(
    job: int, scratch: Floats, response: ScaleBiasActivation, channels: Channels, repeated: ScaleBiasActivation
) -> None:
    for c in range(channels.used):
        _repeat(repeated.scale, c, channels, response.scale[c])
        _repeat(repeated.shift, c, channels, response.shift[c])


@kernel
def fold_statistics(
    job: int,
    scratch: Floats,
    norm: Norm,
    channels: Channels,
    sums: Sums,
    count: int,
    response: ScaleBiasActivation,
    out: Statistics,
) -> None:
    """Batch norm as a scale and a shift: from the batch's sums if there are any, else from the rolling statistics."""
    for c in range(job * CHANNELS_PER_JOB, min(channels.used, (job + 1) * CHANNELS_PER_JOB)):
        mean, variance, divisor = norm.rolling_mean[c] + 0.0, norm.rolling_variance[c] + 0.0, max(count - 1, 1)
        if sums.parts:
            mean, squares = _mean_and_squares(sums, c, count)
            variance = squares / divisor
            norm.rolling_mean[c] += norm.momentum * (mean - norm.rolling_mean[c])
            norm.rolling_variance[c] += norm.momentum * (variance - norm.rolling_variance[c])
        deviation = math.sqrt(variance + norm.inner_epsilon)
        gain = 1.0 / (deviation + norm.outer_epsilon)
        _repeat(response.scale, c, channels, norm.scales[c] * gain)
        _repeat(response.shift, c, channels, norm.biases[c] - response.scale[c] * mean)  # by the scale as rounded
        if given(out.mean):
            _repeat(out.mean, c, channels, mean)
            out.gain[c] = gain
            out.curvature[c] = gain / (deviation * divisor) if deviation > 0 else 0.0


@kernel
def respond(
    job: int,
    scratch: Floats,
    x: TensorView,
    response: ScaleBiasActivation,
    residual: TensorView,
    y: TensorView,
    per_job: int,
) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            left = x.c - c
            value = stream(x.data + p * x.pitch + c, left, x.pitch) * load(response.scale + c) + load(
                response.shift + c
            )
            value = activate(response.activation, response.slope, value)
            if given(residual.data):
                value = value + load_first(residual.data + p * residual.pitch + c, left)
            store_first(y.data + p * y.pitch + c, left, value)


@inline
def _better(x: Vec, best: Vec, scale: Vec) -> Vec:
    return where(x * scale > best * scale, x, best)


@kernel
def respond_and_pool(
    job: int, scratch: Floats, x: TensorView, response: ScaleBiasActivation, winners: TensorView, y: TensorView
) -> None:
    """One output row. A leaky rectifier keeps the order of values, so only each window's winner needs it."""
    image, row = job // y.h, job % y.h
    for column in range(y.w):
        upper, lower = pixel(x, image, 2 * row, 2 * column), pixel(x, image, 2 * row + 1, 2 * column)
        for c in range(0, x.c, LANES):
            left, scale = x.c - c, load(response.scale + c)
            best = _better(stream(upper + x.pitch + c, left, x.pitch), stream(upper + c, left, x.pitch), scale)
            below = _better(stream(lower + x.pitch + c, left, x.pitch), stream(lower + c, left, x.pitch), scale)
            best = _better(below, best, scale)
            value = best * scale + load(response.shift + c)
            store_first(pixel(winners, image, row, column) + c, left, best)
            store_first(pixel(y, image, row, column) + c, left, maximum(value, value * response.slope))


@kernel
def sum_gradients(
    job: int,
    scratch: Floats,
    x: TensorView,
    dy: TensorView,
    response: ScaleBiasActivation,
    mean: Floats,
    sums: Sums,
    dx: TensorView,
    per_job: int,
) -> None:
    """The sums of g and of g * (x - mean). Without batch statistics, the same pass can give `dx`, which may be `x`."""
    first, end = pixel_span(x, job, per_job)
    target = sums.data + 2 * job * sums.pitch
    for start in range(first, end, _RUN):
        for c in range(0, x.c, LANES):
            left, scale, shift, centre = x.c - c, load(response.scale + c), load(response.shift + c), load(mean + c)
            total, weighted = splat(0.0), splat(0.0)
            for p in range(start, min(end, start + _RUN)):
                value = stream(x.data + p * x.pitch + c, left, x.pitch)
                g = stream(dy.data + p * dy.pitch + c, left, dy.pitch)
                g = gradient(response.activation, response.slope, value * scale + shift, g)
                total, weighted = total + g, weighted + g * (value - centre)
                if given(dx.data):
                    store_first(dx.data + p * dx.pitch + c, left, g * scale)
            earlier = 0 if start == first else left
            store_first(target + c, left, total + load_first(target + c, earlier))
            store_first(target + sums.pitch + c, left, weighted + load_first(target + sums.pitch + c, earlier))


@kernel
def fold_gradients(
    job: int,
    scratch: Floats,
    channels: Channels,
    sums: Sums,
    summed: int,
    count: int,
    scale: Floats,
    statistics: Statistics,
    scale_gradients: Floats,
    bias_gradients: Floats,
) -> None:
    """The sums have `summed` channels. `count` is 0 without batch statistics; a gradient is null if it is frozen."""
    for c in range(job * CHANNELS_PER_JOB, min(channels.used, (job + 1) * CHANNELS_PER_JOB)):
        total, weighted = _totals(sums, c, summed, channels.used)
        if given(bias_gradients):
            bias_gradients[c] += total
        if given(scale_gradients):
            scale_gradients[c] += weighted * statistics.gain[c]
        if count:
            _repeat(statistics.tilt, c, channels, -scale[c] * statistics.curvature[c] * weighted)
            _repeat(statistics.offset, c, channels, -scale[c] * total / count)


@inline
def _through_statistics(statistics: Statistics, c: int, x: Vec) -> Vec:
    return load(statistics.tilt + c) * (x - load(statistics.mean + c)) + load(statistics.offset + c)


@kernel
def respond_backward(
    job: int,
    scratch: Floats,
    x: TensorView,
    dy: TensorView,
    response: ScaleBiasActivation,
    statistics: Statistics,
    dx: TensorView,
    accumulate: bool,
    per_job: int,
) -> None:
    """`dx` may be `x`."""
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            left, scale, target = x.c - c, load(response.scale + c), dx.data + p * dx.pitch + c
            value = stream(x.data + p * x.pitch + c, left, x.pitch)
            g = stream(dy.data + p * dy.pitch + c, left, dy.pitch)
            g = gradient(response.activation, response.slope, value * scale + load(response.shift + c), g)
            g = g * scale + _through_statistics(statistics, c, value)
            store_first(target, left, g + load_first(target, left) if accumulate else g)


@kernel
def respond_and_pool_backward(
    job: int,
    scratch: Floats,
    x: TensorView,
    winners: TensorView,
    dy: TensorView,
    response: ScaleBiasActivation,
    statistics: Statistics,
) -> None:
    """One pooled row. The gradient replaces `x`."""
    image, row = job // dy.h, job % dy.h
    for column in range(dy.w):
        for c in range(0, x.c, LANES):
            left, scale = x.c - c, load(response.scale + c)
            best = load_first(pixel(winners, image, row, column) + c, left)
            g = load_first(pixel(dy, image, row, column) + c, left) * scale
            g = where(best * scale + load(response.shift + c) > 0.0, g, g * response.slope)
            for cell in range(4):
                target = pixel(x, image, 2 * row + cell // 2, 2 * column + cell % 2) + c
                value = stream(target, left, x.pitch)
                won = value == best
                store_first(target, left, where(won, g, 0.0) + _through_statistics(statistics, c, value))
                g = where(won, 0.0, g)
