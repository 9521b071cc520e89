"""Training a 3x3 depthwise convolution with padding 1, fused with the batch norms on both sides of it.

Such a layer does little arithmetic, so its time goes to passes over memory. These kernels never store the layer's
input or the gradient at its raw output z: they recompute both, a row at a time, into a ring of rows in scratch memory.
A row of the ring is [vector of channels][pixel], with a pixel of zeros at each end. A fourth row is all zeros.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation, gradient
from darknetpy.backends.cpu.kernels.normalization import Statistics, Sums, moments_of, store_moments
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats, pixel
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats
from darknetpy.jit.simd import Vec, Vecs, load, load_first, maximum, prefetch, splat, store, store_first, where
from darknetpy.jit.target import LANES

RING_ROWS = 4
Window = tuple[Floats, Floats, Floats]  # three rows of the ring


class RawOutput(NamedTuple):
    """A convolution's raw output z, with the batch norm and activation that turn it into the layer's output."""

    z: TensorView
    post_op: ScaleBiasActivation
    statistics: Statistics


class Bands(NamedTuple):
    """The jobs, each a band of one image's rows, and the size of a row of their rings."""

    rows: int
    per_image: int
    channels: int  # rounded up to whole vectors
    width: int  # with the padding


@inline
def _ring_row(ring: Floats, bands: Bands, row: int, exists: bool) -> Floats:
    return ring + (row % 3 if exists else 3) * bands.width * bands.channels


@inline
def _shifted(window: Window, floats: int) -> Window:
    return window[0] + floats, window[1] + floats, window[2] + floats


@inline
def _three(values: Floats) -> Vecs:
    return load(values), load(values + LANES), load(values + 2 * LANES)


@inline
def _nine(taps: Floats) -> tuple[Vecs, Vecs, Vecs]:
    return _three(taps), _three(taps + 3 * LANES), _three(taps + 6 * LANES)


@inline
def _dot(w: Vecs, values: Floats) -> Vec:
    return w[0] * load(values) + w[1] * load(values + LANES) + w[2] * load(values + 2 * LANES)


@inline
def _activate_row(target: Floats, width: int, x: RawOutput, source: Floats) -> None:
    for c in range(0, x.z.c, LANES):
        scale, shift, rest = load(x.post_op.scale + c), load(x.post_op.shift + c), x.z.c - c
        for column in range(x.z.w):
            value = load_first(source + column * x.z.pitch + c, rest) * scale + shift
            store(target + c * width + column * LANES, maximum(value, value * x.post_op.slope))


@kernel
def depthwise_forward(
    job: int, scratch: Floats, x: RawOutput, weights: Floats, stride: int, z: TensorView, moments: Sums, bands: Bands
) -> None:
    """Compute z and its moments. The activation of `x` must be LEAKY_RELU."""
    image, first = job // bands.per_image, job % bands.per_image * bands.rows
    end, packed = min(first + bands.rows, z.h), max(first * stride - 1, 0)
    clear_floats(scratch, RING_ROWS * bands.width * bands.channels)
    for row in range(first, end):
        middle = row * stride
        while packed < min(middle + 2, x.z.h):
            _activate_row(_ring_row(scratch, bands, packed, True) + LANES, bands.width, x, pixel(x.z, image, packed, 0))
            packed += 1
        above, centre = _ring_row(scratch, bands, middle - 1, middle > 0), _ring_row(scratch, bands, middle, True)
        rows = above, centre, _ring_row(scratch, bands, middle + 1, middle + 1 < x.z.h)
        next_x, next_z = pixel(x.z, image, packed, 0), pixel(z, image, row + 1, 0)
        for c in range(0, z.c, LANES):
            w, window, target = _nine(weights + 9 * c), _shifted(rows, c * bands.width), pixel(z, image, row, 0) + c
            for _ in range(z.w):
                store_first(target, z.c - c, _dot(w[0], window[0]) + _dot(w[1], window[1]) + _dot(w[2], window[2]))
                prefetch(next_x)
                prefetch(next_z)
                window, target = _shifted(window, stride * LANES), target + z.pitch
                next_x, next_z = next_x + stride * stride * LANES, next_z + LANES
    store_moments(moments_of(moments, job), moments.pitch, pixel(z, image, first, 0), z.pitch, (end - first) * z.w, z.c)


@inline
def _gradient_row(
    target: Floats, width: int, stride: int, y: RawOutput, z: Floats, dy: TensorView, given: Floats
) -> None:
    """Write a row of the gradient at z to every `stride`-th pixel of a row of the ring."""
    post_op, statistics = y.post_op, y.statistics
    for c in range(0, dy.c, LANES):
        scale, shift, rest = load(post_op.scale + c), load(post_op.shift + c), dy.c - c
        mean, slope, offset = load(statistics.mean + c), load(statistics.dx_slope + c), load(statistics.dx_offset + c)
        for column in range(dy.w):
            value, g = load_first(z + column * y.z.pitch + c, rest), load_first(given + column * dy.pitch + c, rest)
            g = gradient(post_op.activation, post_op.slope, value * scale + shift, g)
            store_first(target + c * width + column * stride * LANES, rest, g * scale + slope * (value - mean) + offset)


@inline
def _add_taps(dw: Vecs, x: Vec, dz: Floats) -> Vecs:
    return dw[0] + x * load(dz + 2 * LANES), dw[1] + x * load(dz + LANES), dw[2] + x * load(dz)


@inline
def _weight_gradient_row(
    dw: Floats, window: Window, x: RawOutput, source: Floats, c: int, ahead: tuple[Floats, Floats, int]
) -> None:
    scale, shift, slope = load(x.post_op.scale + c), load(x.post_op.shift + c), splat(x.post_op.slope)
    (top, middle, bottom), (next_z, next_dy, step) = _nine(dw), ahead
    for _ in range(x.z.w):
        value = load_first(source, x.z.c - c) * scale + shift
        value = maximum(value, value * slope)
        top, middle = _add_taps(top, value, window[0]), _add_taps(middle, value, window[1])
        bottom = _add_taps(bottom, value, window[2])
        prefetch(next_z)
        prefetch(next_dy)
        window, source, next_z, next_dy = _shifted(window, LANES), source + x.z.pitch, next_z + step, next_dy + step
    for tap, total in enumerate(top + middle + bottom):
        store(dw + tap * LANES, total)


@inline
def _data_gradient_row(
    dx: TensorView,
    window: Window,
    taps: Floats,
    x: RawOutput,
    source: Floats,
    c: int,
    sums: Sums,
    ahead: tuple[Floats, Floats],
) -> None:
    scale, shift, mean = load(x.post_op.scale + c), load(x.post_op.shift + c), load(x.statistics.mean + c)
    w, total, weighted, target = _nine(taps), load(sums.data), load(sums.data + sums.pitch), dx.data
    next_x, next_dx = ahead
    for _ in range(dx.w):
        g = _dot(w[0][::-1], window[0]) + _dot(w[1][::-1], window[1]) + _dot(w[2][::-1], window[2])
        store_first(target, dx.c - c, g)
        raw = load_first(source, dx.c - c)
        g = where(raw * scale + shift > 0.0, g, g * x.post_op.slope)
        total, weighted = total + g, weighted + g * (raw - mean)
        prefetch(next_x)
        prefetch(next_dx)
        window, source, target = _shifted(window, LANES), source + x.z.pitch, target + dx.pitch
        next_x, next_dx = next_x + LANES, next_dx + LANES
    store(sums.data, total)
    store(sums.data + sums.pitch, weighted)


@kernel
def depthwise_backward(
    job: int,
    scratch: Floats,
    x: RawOutput,
    weights: Floats,
    stride: int,
    y: RawOutput,
    dy: TensorView,
    dx: TensorView,
    partial_gradients: Floats,
    sums: Sums,
    bands: Bands,
) -> None:
    """Compute dx, the job's part of the weight gradient, and its part of the sums that `sum_gradients` takes of dx.

    Bands are of the input's rows. With stride 2, the ring holds the gradient at z with zeros between its pixels.
    """
    image, first = job // bands.per_image, job % bands.per_image * bands.rows
    dw, totals = partial_gradients + job * 9 * bands.channels, sums.data + 2 * job * sums.pitch
    clear_floats(scratch, RING_ROWS * bands.width * bands.channels)
    clear_floats(dw, 9 * bands.channels)
    clear_floats(totals, 2 * sums.pitch)
    packed, last = max((first + stride - 2) // stride, 0), (dy.h - 1) * stride
    for row in range(first, min(first + bands.rows, dx.h)):
        while packed * stride <= min(row + 1, last):
            target, z = _ring_row(scratch, bands, packed * stride, True) + LANES, pixel(y.z, image, packed, 0)
            _gradient_row(target, bands.width, stride, y, z, dy, pixel(dy, image, packed, 0))
            packed += 1
        # The filter's top row carries an input to the outputs below it.
        below = _ring_row(scratch, bands, row + 1, row < last and (row + 1) % stride == 0)
        above = _ring_row(scratch, bands, row - 1, row > 0 and (row - 1) % stride == 0)
        rows = below, _ring_row(scratch, bands, row, row % stride == 0), above
        source, target = pixel(x.z, image, row, 0), pixel(dx, image, row, 0)
        next_z, next_dy = pixel(y.z, image, packed, 0), pixel(dy, image, packed, 0)
        for c in range(0, dx.c, LANES):
            window, done = _shifted(rows, c * bands.width), c * dx.w
            ahead = next_z + c * dy.w, next_dy + c * dy.w, LANES // stride
            _weight_gradient_row(dw + 9 * c, window, x, source + c, c, ahead)
            line = TensorView(target + c, 1, 1, dx.w, dx.c, dx.pitch)
            next_row = source + dx.w * x.z.pitch + done, target + dx.w * dx.pitch + done
            _data_gradient_row(
                line, window, weights + 9 * c, x, source + c, c, Sums(totals + c, 1, sums.pitch), next_row
            )
