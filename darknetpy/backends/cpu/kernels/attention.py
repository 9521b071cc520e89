"""Attention, a block of queries at a time, so that their scores stay in the cache and are never stored.

A group is one head in one area of one image. Its keys are first transposed into the scratch memory, so that one vector
holds the scores of adjacent keys. The backward pass computes the scores again.
"""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import exp
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, clear_floats
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats
from darknetpy.jit.simd import Vec, load, load_first, maximum, splat, store, store_first, sum_lanes
from darknetpy.jit.target import LANES

ROWS = 4  # of a block of queries, and of the register tile


class Heads(NamedTuple):
    number: int
    key_size: int
    value_size: int
    pixels: int  # in one area
    padded: int  # those, rounded up to two vectors
    scale: float


@inline
def _first_pixel(x: TensorView, heads: Heads, group: int) -> Floats:
    return x.data + group // heads.number * heads.pixels * x.pitch


@inline
def _transpose(target: Floats, source: Floats, pitch: int, channels: int, heads: Heads) -> None:
    for c in range(channels):
        for p in range(heads.pixels):
            target[c * heads.padded + p] = source[p * pitch + c]
        clear_floats(target + c * heads.padded + heads.pixels, heads.padded - heads.pixels)


@inline
def _add_row(target: Floats, columns: int, low: Vec, high: Vec) -> None:
    store_first(target, columns, load_first(target, columns) + low)
    store_first(target + LANES, columns - LANES, load_first(target + LANES, columns - LANES) + high)


@inline
def _add_product(
    c: Floats, c_pitch: int, a: Floats, a_row: int, a_step: int, b: Floats, b_pitch: int, m: int, n: int, depth: int
) -> None:
    """C += A B, where C is m by n, and A's element (i, k) lies at i * a_row + k * a_step."""
    for i in range(0, m, ROWS):
        a0, a1 = a + i * a_row, a + min(i + 1, m - 1) * a_row
        a2, a3 = a + min(i + 2, m - 1) * a_row, a + min(i + 3, m - 1) * a_row
        for j in range(0, n, 2 * LANES):
            l0 = l1 = l2 = l3 = h0 = h1 = h2 = h3 = splat(0.0)
            for k in range(depth):
                low, high = (
                    load_first(b + k * b_pitch + j, n - j),
                    load_first(b + k * b_pitch + j + LANES, n - j - LANES),
                )
                x0, x1 = splat(a0[k * a_step]), splat(a1[k * a_step])
                x2, x3 = splat(a2[k * a_step]), splat(a3[k * a_step])
                l0, l1, l2, l3 = l0 + x0 * low, l1 + x1 * low, l2 + x2 * low, l3 + x3 * low
                h0, h1, h2, h3 = h0 + x0 * high, h1 + x1 * high, h2 + x2 * high, h3 + x3 * high
            _add_row(c + i * c_pitch + j, n - j, l0, h0)
            if i + 1 < m:
                _add_row(c + (i + 1) * c_pitch + j, n - j, l1, h1)
            if i + 2 < m:
                _add_row(c + (i + 2) * c_pitch + j, n - j, l2, h2)
            if i + 3 < m:
                _add_row(c + (i + 3) * c_pitch + j, n - j, l3, h3)


@inline
def _weigh(weights: Floats, q: Floats, pitch: int, keys: Floats, rows: int, heads: Heads) -> None:
    """Fill a row of `weights` for each query with the softmax of its scores."""
    padded = heads.padded
    clear_floats(weights, rows * padded)
    _add_product(weights, padded, q, pitch, 1, keys, padded, rows, padded, heads.key_size)
    for row in range(rows):
        scores = weights + row * padded
        for p in range(heads.pixels, padded):
            scores[p] = scores[0]
        tops = load(scores)
        for p in range(LANES, padded, LANES):
            tops = maximum(tops, load(scores + p))
        lanes = weights + rows * padded
        store(lanes, tops)
        top = lanes[0]
        for lane in range(1, LANES):
            top = max(top, lanes[lane])
        total = splat(0.0)
        for p in range(0, heads.pixels, LANES):
            store(scores + p, exp((load(scores + p) - splat(top)) * splat(heads.scale)))
            total = total + load_first(scores + p, heads.pixels - p)
        inverse = splat(1.0) / splat(sum_lanes(total))
        for p in range(0, padded, LANES):
            store(scores + p, load_first(scores + p, heads.pixels - p) * inverse)


@kernel
def attend(job: int, scratch: Floats, x: TensorView, heads: Heads, y: TensorView, parts: int, per_job: int) -> None:
    group, first = job // parts, job % parts * per_job
    head, all_keys = group % heads.number, heads.number * heads.key_size
    q = _first_pixel(x, heads, group) + head * heads.key_size
    v = _first_pixel(x, heads, group) + 2 * all_keys + head * heads.value_size
    weights = scratch + heads.key_size * heads.padded
    _transpose(scratch, q + all_keys, x.pitch, heads.key_size, heads)
    end = min(first + per_job, heads.pixels)
    for start in range(first, end, ROWS):
        rows = min(ROWS, end - start)
        _weigh(weights, q + start * x.pitch, x.pitch, scratch, rows, heads)
        out = _first_pixel(y, heads, group) + start * y.pitch + head * heads.value_size
        for row in range(rows):
            clear_floats(out + row * y.pitch, heads.value_size)
        _add_product(out, y.pitch, weights, heads.padded, 1, v, x.pitch, rows, heads.value_size, heads.pixels)


@kernel
def attend_backward(
    job: int, scratch: Floats, x: TensorView, heads: Heads, dy: TensorView, dx: TensorView, block: int
) -> None:
    """Add to one group's gradient. A larger `block` of queries makes fewer passes over that of the keys and values."""
    head, all_keys, padded, pixels = job % heads.number, heads.number * heads.key_size, heads.padded, heads.pixels
    at_q, at_v = head * heads.key_size, 2 * all_keys + head * heads.value_size
    source, target = _first_pixel(x, heads, job), _first_pixel(dx, heads, job)
    values = scratch + heads.key_size * padded
    d_scores = values + heads.value_size * padded
    weights = d_scores + block * padded
    _transpose(scratch, source + at_q + all_keys, x.pitch, heads.key_size, heads)
    _transpose(values, source + at_v, x.pitch, heads.value_size, heads)
    for start in range(0, pixels, block):
        rows, q = min(block, pixels - start), source + start * x.pitch + at_q
        d_out = _first_pixel(dy, heads, job) + start * dy.pitch + head * heads.value_size
        _weigh(weights, q, x.pitch, scratch, rows, heads)
        clear_floats(d_scores, rows * padded)
        _add_product(d_scores, padded, d_out, dy.pitch, 1, values, padded, rows, padded, heads.value_size)
        for row in range(rows):
            w, d, total = weights + row * padded, d_scores + row * padded, splat(0.0)
            for p in range(0, padded, LANES):
                total = total + load(w + p) * load(d + p)
            mean = splat(sum_lanes(total))
            for p in range(0, padded, LANES):
                store(d + p, load(w + p) * (load(d + p) - mean) * splat(heads.scale))
        d_q, k = target + start * dx.pitch + at_q, source + at_q + all_keys
        _add_product(d_q, dx.pitch, d_scores, padded, 1, k, x.pitch, rows, heads.key_size, pixels)
        _add_product(target + at_q + all_keys, dx.pitch, d_scores, 1, padded, q, x.pitch, pixels, heads.key_size, rows)
        _add_product(target + at_v, dx.pitch, weights, 1, padded, d_out, dy.pitch, pixels, heads.value_size, rows)
