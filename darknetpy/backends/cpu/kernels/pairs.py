"""Quantizing a GEMM's operands to pairs of 16-bit integers, which x86 multiplies twice as fast as float32.

One 32-bit word holds two values that lie on the same sum, so buffers and offset tables count words as they count
floats. Each row of A and each column of B is scaled to a Euclidean length of LENGTH. By the Cauchy-Schwarz inequality
no sum can then overflow 32 bits, whatever the data, and no calibration is needed. An operand's scales are the factors
that restore its values. A value that is not finite makes its scale so, and thereby the results.
"""

import math

import numpy as np

from darknetpy.jit.kernel import Floats, inline
from darknetpy.jit.simd import Vec, load, maximum, round_to_pair, splat, sqrt, store, sum_lanes, where
from darknetpy.jit.target import LANES

Rows = tuple[Floats, int]  # the first row, and the floats from one row to the next

LENGTH = np.float32(32700)  # a single value may have all of it, and must fit 16 bits
_SHORTEST = np.float32(1e-32)  # keeps a vector of zeros from being scaled by infinity
# A sum of squares outside this range may have overflowed or lost terms, and is taken again from rescaled values.
_LOW, _HIGH, _RESCALE = np.float32(1e-28), np.float32(1e36), np.float32(2.0**80)


@inline
def _squares(values: Floats, step: int, count: int, factor: Vec) -> Vec:
    """Sum the squares of `count` vectors, each multiplied by `factor`."""
    total = splat(0.0)
    for i in range(count):
        value = load(values + i * step) * factor
        total = total + value * value
    return total


@inline
def _plain_squares(values: Floats, step: int, count: int) -> Vec:
    """Sum the squares of `count` vectors. Two accumulators hide the latency of the additions."""
    first, second = splat(0.0), splat(0.0)
    for _ in range(count >> 1):
        a, b = load(values), load(values + step)
        first, second, values = first + a * a, second + b * b, values + 2 * step
    return first + second + load(values) * load(values) if count & 1 else first + second


@inline
def measure_rows(lengths: Floats, source: Floats, pitch: int, rows: int, columns: int) -> None:
    """Write each row's length. `columns` is a multiple of LANES."""
    for row in range(rows):
        values = source + row * pitch
        squares = sum_lanes(_plain_squares(values, LANES, columns // LANES))
        if _LOW < squares < _HIGH:
            lengths[row] = math.sqrt(squares)
        else:
            factor = _RESCALE if squares < 1 else np.float32(1) / _RESCALE
            squares = sum_lanes(_squares(values, LANES, columns // LANES, splat(factor)))
            lengths[row] = math.sqrt(squares) / factor + _SHORTEST


@inline
def share_longest(lengths: Floats, rows: int, taps: int) -> None:
    """Give all rows a length that bounds any `taps` of them together, as the pixels under a window need."""
    longest = lengths[0]
    for row in range(rows):
        if lengths[row] > longest or math.isnan(lengths[row]):
            longest = lengths[row]
    for row in range(rows):
        lengths[row] = longest * math.sqrt(taps)


@inline
def pair_rows(target: Rows, scales: Rows, source: Rows, lengths: Floats, rows: int, columns: int) -> None:
    """Pair each row's first half with its second. 2 * LANES divides `columns`. The outputs may be the inputs."""
    half, (words, pitch), (scale, step), (values, source_pitch) = columns >> 1, target, scales, source
    for row in range(rows):
        factor = splat(LENGTH / lengths[row])
        scale[0] = lengths[row] * (np.float32(1) / LENGTH)
        for c in range(0, half, LANES):
            store(words + c, round_to_pair(load(values + c) * factor, load(values + half + c) * factor))
        words, scale, values = words + pitch, scale + step, values + source_pitch


@inline
def _column_lengths(values: Floats, pitch: int, rows: int) -> Vec:
    squares = _plain_squares(values, pitch, rows)
    is_low, is_high = splat(_LOW) > squares, squares > _HIGH
    if sum_lanes(where(is_low, 1.0, where(is_high, 1.0, 0.0))) == 0:
        return sqrt(squares)
    factor = where(is_low, _RESCALE, where(is_high, np.float32(1) / _RESCALE, 1.0))
    return maximum(_SHORTEST, sqrt(_squares(values, pitch, rows, factor)) / factor)


@inline
def pair_columns(
    target: Floats, source: Floats, pitch: int, columns: int, blocks: int, rows: int, distance: int
) -> int:
    """Pair each row with the one `distance` below it, within each of `blocks` blocks of `rows` rows.

    Return the number of rows written. One more row follows them, with the scales. `target` may be `source`.
    """
    words = max(distance, rows - distance)
    for c in range(0, columns, LANES):
        lengths = _column_lengths(source + c, pitch, blocks * rows)
        factor, out = LENGTH / lengths, target + c
        for block in range(blocks):
            low = source + block * rows * pitch + c
            for _ in range(rows - distance):
                store(out, round_to_pair(load(low) * factor, load(low + distance * pitch) * factor))
                out, low = out + pitch, low + pitch
            for _ in range(rows - distance, words):
                store(out, round_to_pair(load(low) * factor, 0.0))
                out, low = out + pitch, low + pitch
        store(out, lengths * (np.float32(1) / LENGTH))
    return blocks * words


@inline
def pair_halves(target: Floats, source: Floats, pitch: int, columns: int, rows: int) -> int:
    """Pair the upper half of a matrix with its lower half, as `pair_columns` does."""
    return pair_columns(target, source, pitch, columns, 1, rows, (rows + 1) >> 1)
