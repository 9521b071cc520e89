"""Batch norm or bias, fused with the activation, a residual and 2x2 max pooling into as few passes as possible."""

import math
from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation, activate, gradient
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel, pixel_span, stream_load
from darknetpy.jit.kernel import inline, kernel, traced
from darknetpy.jit.kinds import Floats, Kind, Values
from darknetpy.jit.pointers import not_null
from darknetpy.jit.simd import Vec, load, load_first, maximum, minimum, splat, store_first, where
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Variable, loop

CHANNELS_PER_JOB = 16
_ACCUMULATORS = 4  # enough to hide the latency of the additions
_PIXEL_BLOCK = 32  # pixels that stay in the L1 cache while each vector of channels is summed

# A part is the range of pixels that one job sums, and its moments are these four rows. Sums of raw squares lose the
# variance when the mean is far from 0, so each part sums the offsets from an origin (the shifted-data algorithm).
TOTAL, SQUARES, ORIGIN, COUNT = range(4)
MOMENT_ROWS = 4


class Sums(NamedTuple):
    """Per-channel partial sums, as [part][row][pitch]. The rows are the moments, or the two sums of `sum_gradients`."""

    data: Floats
    parts: int
    pitch: int


class BatchNormParams(NamedTuple):
    scales: Floats
    biases: Floats
    rolling_mean: Floats
    rolling_variance: Floats
    inner_epsilon: float  # added to the variance
    outer_epsilon: float  # added to the standard deviation
    momentum: float


class Statistics(NamedTuple):
    """Batch norm's backward terms: dx = scale * g + dx_slope * (x - mean) + dx_offset. g is its output's gradient."""

    mean: Floats
    inv_std: Floats  # 1 / (standard deviation + epsilon)
    variance_factor: Floats  # 2 * d(log(1 / inv_std)) / d(sum of squared deviations)
    dx_slope: Floats
    dx_offset: Floats


class Channels(NamedTuple):
    """The channel count, `used`. To fill a vector, `repeats` pixels act as one, and per-channel arrays repeat too."""

    used: int
    repeats: int


@inline
def moments_of(sums: Sums, part: int) -> Floats:
    return sums.data + MOMENT_ROWS * part * sums.pitch


@traced(Kind.NOTHING, Kind.VALUES, Kind.LONG, Kind.VALUES, Kind.LONG, Kind.LONG, Kind.LONG)
def store_moments(target: Floats, target_pitch: int, x: Values, pitch: int, count: int, columns: int) -> None:
    """Store the moments of `count` pixels. The origin is the median of three pixels, so it is rarely an outlier."""
    for j in loop(0, columns, LANES):
        rest, whole = columns - j, count // _ACCUMULATORS * _ACCUMULATORS
        a, b, c = (load_first(x + (count * share // 7 * pitch + j), rest) for share in (2, 4, 6))
        origin = maximum(minimum(a, b), minimum(maximum(a, b), c))
        sums = [(Variable(splat(0.0)), Variable(splat(0.0))) for _ in range(_ACCUMULATORS)]
        for start, stop, used in ((0, whole, sums), (whole, count, sums[:1])):
            for p in loop(start, stop, len(used)):
                for index, (total, squares) in enumerate(used):
                    offset = load_first(x + ((p + index) * pitch + j), rest) - origin
                    total.value, squares.value = total.value + offset, squares.value + offset * offset
        totals = [sum(pair[row].value for pair in sums) for row in (TOTAL, SQUARES)]
        for row, value in enumerate((*totals, origin, count)):
            store_first(target + (row * target_pitch + j), rest, value)


@kernel
def sum_moments(job: int, x: TensorView, sums: Sums, per_job: int) -> None:
    first, end = pixel_span(x, job, per_job)
    store_moments(moments_of(sums, job), sums.pitch, x.data + first * x.pitch, x.pitch, end - first, x.c)


@inline
def _mean_and_squares(sums: Sums, c: int, count: int) -> tuple[float, float]:
    """Return a channel's mean and sum of squared deviations, by shifting all parts to one origin in float64."""
    # Adding 0.0 widens a float32 to float64.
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
def repeat_post_op(job: int, post_op: ScaleBiasActivation, channels: Channels, repeated: ScaleBiasActivation) -> None:
    for c in range(channels.used):
        _repeat(repeated.scale, c, channels, post_op.scale[c])
        _repeat(repeated.shift, c, channels, post_op.shift[c])


@kernel
def fold_statistics(
    job: int,
    norm: BatchNormParams,
    channels: Channels,
    sums: Sums,
    count: int,
    post_op: ScaleBiasActivation,
    out: Statistics,
) -> None:
    """Fold batch norm into a scale and a shift, from the batch's sums if there are any, else the rolling statistics."""
    for c in range(job * CHANNELS_PER_JOB, min(channels.used, (job + 1) * CHANNELS_PER_JOB)):
        mean, variance, divisor = norm.rolling_mean[c] + 0.0, norm.rolling_variance[c] + 0.0, max(count - 1, 1)
        if sums.parts:
            mean, squares = _mean_and_squares(sums, c, count)
            variance = squares / divisor
            norm.rolling_mean[c] += norm.momentum * (mean - norm.rolling_mean[c])
            norm.rolling_variance[c] += norm.momentum * (variance - norm.rolling_variance[c])
        deviation = math.sqrt(variance + norm.inner_epsilon)
        inv_std = 1.0 / (deviation + norm.outer_epsilon)
        _repeat(post_op.scale, c, channels, norm.scales[c] * inv_std)
        # The shift uses the scale as rounded to float32, so that x * scale + shift cancels at the mean.
        _repeat(post_op.shift, c, channels, norm.biases[c] - post_op.scale[c] * mean)
        if not_null(out.mean):
            _repeat(out.mean, c, channels, mean)
            out.inv_std[c] = inv_std
            out.variance_factor[c] = inv_std / (deviation * divisor) if deviation > 0 else 0.0


@kernel
def apply_activation(
    job: int, x: TensorView, post_op: ScaleBiasActivation, residual: TensorView, y: TensorView, per_job: int
) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            rest = x.c - c
            value = stream_load(x.data + p * x.pitch + c, rest, x.pitch)
            value = value * load(post_op.scale + c) + load(post_op.shift + c)
            value = activate(post_op.activation, post_op.slope, value)
            if not_null(residual.data):
                value = value + load_first(residual.data + p * residual.pitch + c, rest)
            store_first(y.data + p * y.pitch + c, rest, value)


@inline
def _scaled_max(x: Vec, best: Vec, scale: Vec) -> Vec:
    """Return whichever value is larger after scaling. A negative scale reverses their order."""
    return where(x * scale > best * scale, x, best)


@kernel
def activate_and_pool(
    job: int, x: TensorView, post_op: ScaleBiasActivation, pooled_x: TensorView, y: TensorView
) -> None:
    """Compute one pooled row. Leaky ReLU is monotonic, so only each window's maximum, kept in `pooled_x`, needs it."""
    image, row = job // y.h, job % y.h
    for column in range(y.w):
        upper, lower = pixel(x, image, 2 * row, 2 * column), pixel(x, image, 2 * row + 1, 2 * column)
        for c in range(0, x.c, LANES):
            rest, scale = x.c - c, load(post_op.scale + c)
            a, b, pitch = upper + c, lower + c, x.pitch
            above = _scaled_max(stream_load(a + pitch, rest, pitch), stream_load(a, rest, pitch), scale)
            below = _scaled_max(stream_load(b + pitch, rest, pitch), stream_load(b, rest, pitch), scale)
            best = _scaled_max(below, above, scale)
            value = best * scale + load(post_op.shift + c)
            store_first(pixel(pooled_x, image, row, column) + c, rest, best)
            store_first(pixel(y, image, row, column) + c, rest, maximum(value, value * post_op.slope))


@kernel
def sum_gradients(
    job: int,
    x: TensorView,
    dy: TensorView,
    post_op: ScaleBiasActivation,
    mean: Floats,
    sums: Sums,
    dx: TensorView,
    per_job: int,
) -> None:
    """Sum g and g * (x - mean). Without batch statistics, this pass can also write `dx`, which may alias `x`."""
    first, end = pixel_span(x, job, per_job)
    target = sums.data + 2 * job * sums.pitch
    for start in range(first, end, _PIXEL_BLOCK):
        for c in range(0, x.c, LANES):
            rest, scale, shift, center = x.c - c, load(post_op.scale + c), load(post_op.shift + c), load(mean + c)
            total, weighted = splat(0.0), splat(0.0)
            for p in range(start, min(end, start + _PIXEL_BLOCK)):
                value = stream_load(x.data + p * x.pitch + c, rest, x.pitch)
                g = stream_load(dy.data + p * dy.pitch + c, rest, dy.pitch)
                g = gradient(post_op.activation, post_op.slope, value * scale + shift, g)
                total, weighted = total + g, weighted + g * (value - center)
                if not_null(dx.data):
                    store_first(dx.data + p * dx.pitch + c, rest, g * scale)
            previous = 0 if start == first else rest  # lanes to load: the first block has no earlier sums
            store_first(target + c, rest, total + load_first(target + c, previous))
            store_first(target + sums.pitch + c, rest, weighted + load_first(target + sums.pitch + c, previous))


@kernel
def reduce_gradients(
    job: int,
    channels: Channels,
    sums: Sums,
    summed: int,
    count: int,
    scale: Floats,
    statistics: Statistics,
    scale_gradients: Floats,
    bias_gradients: Floats,
) -> None:
    """Add the partial sums, which are `summed` channels wide, to the gradients. Frozen parameters have null pointers.

    `count` is the number of pixels in the batch statistics, or 0 if rolling statistics were used.
    """
    for c in range(job * CHANNELS_PER_JOB, min(channels.used, (job + 1) * CHANNELS_PER_JOB)):
        total, weighted = _totals(sums, c, summed, channels.used)
        if not_null(bias_gradients):
            bias_gradients[c] += total
        if not_null(scale_gradients):
            scale_gradients[c] += weighted * statistics.inv_std[c]
        if count:
            _repeat(statistics.dx_slope, c, channels, -scale[c] * statistics.variance_factor[c] * weighted)
            _repeat(statistics.dx_offset, c, channels, -scale[c] * total / count)


@inline
def _statistics_term(statistics: Statistics, c: int, x: Vec) -> Vec:
    return load(statistics.dx_slope + c) * (x - load(statistics.mean + c)) + load(statistics.dx_offset + c)


@kernel
def activation_backward(
    job: int,
    x: TensorView,
    dy: TensorView,
    post_op: ScaleBiasActivation,
    statistics: Statistics,
    dx: TensorView,
    accumulate: bool,
    per_job: int,
) -> None:
    """Backpropagate through the activation and batch norm. `dx` may alias `x`."""
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            rest, scale, target = x.c - c, load(post_op.scale + c), dx.data + p * dx.pitch + c
            value = stream_load(x.data + p * x.pitch + c, rest, x.pitch)
            g = stream_load(dy.data + p * dy.pitch + c, rest, dy.pitch)
            g = gradient(post_op.activation, post_op.slope, value * scale + load(post_op.shift + c), g)
            g = g * scale + _statistics_term(statistics, c, value)
            store_first(target, rest, g + load_first(target, rest) if accumulate else g)


@kernel
def activate_and_pool_backward(
    job: int, x: TensorView, pooled_x: TensorView, dy: TensorView, post_op: ScaleBiasActivation, statistics: Statistics
) -> None:
    """Backpropagate one pooled row, and overwrite `x` with its gradient."""
    image, row = job // dy.h, job % dy.h
    for column in range(dy.w):
        for c in range(0, x.c, LANES):
            rest, scale = x.c - c, load(post_op.scale + c)
            best = load_first(pixel(pooled_x, image, row, column) + c, rest)
            g = load_first(pixel(dy, image, row, column) + c, rest) * scale
            g = where(best * scale + load(post_op.shift + c) > 0.0, g, g * post_op.slope)
            for cell in range(4):
                target = pixel(x, image, 2 * row + cell // 2, 2 * column + cell % 2) + c
                value = stream_load(target, rest, x.pitch)
                is_max = value == best
                store_first(target, rest, where(is_max, g, 0.0) + _statistics_term(statistics, c, value))
                g = where(is_max, 0.0, g)
