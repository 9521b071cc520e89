"""Quantizing a GEMM's operands to pairs of 16-bit integers, which x86 multiplies twice as fast as float32.

One 32-bit word holds two values that lie on the same sum, so buffers and offset tables count words as they count
floats. Each row of A and each column of B is scaled to a Euclidean length of at most LENGTH. By the Cauchy-Schwarz
inequality no sum can then overflow 32 bits, whatever the data, and no calibration is needed. An operand's scales are
the factors that restore its values. A value that is not finite makes its scale so, and thereby the results.

The functions here are traced (`jit/tracing.py`).
"""

from collections.abc import Callable
from typing import Any

from darknetpy.jit.emit import FLOAT, PAIRS, VECTOR
from darknetpy.jit.kernel import traced
from darknetpy.jit.kinds import Kind
from darknetpy.jit.simd import (
    Vec,
    any_lane,
    fold_lanes,
    load,
    maximum,
    round_to_pair,
    round_to_row,
    splat,
    sqrt,
    store,
    store_half,
    where,
)
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, Value, Variable, builder, larger, loop, on_stack, when

LENGTH = 32700  # a single value may have all of it, and must fit 16 bits
_SHORTEST = 1e-32  # keeps a vector of zeros from being scaled by infinity
# A sum of squares outside this range may have overflowed or lost terms, and is taken again from rescaled values.
_LOW, _HIGH, _RESCALE = 1e-28, 1e36, 2.0**80


class Words:
    """A vector of pairs, with the arithmetic of 16-bit integers."""

    def __init__(self, value: Vec) -> None:
        self.shorts = builder().bitcast(value.ir, PAIRS)

    def __add__(self, other: "Words") -> "Words":
        return Words(Value(builder().add(self.shorts, other.shorts)))

    def __sub__(self, other: "Words") -> "Words":
        return Words(Value(builder().sub(self.shorts, other.shorts)))

    def __rmul__(self, whole: float) -> "Words":
        return Words(Value(builder().mul(self.shorts, PAIRS(int(whole)))))

    @property
    def vector(self) -> Vec:
        return Value(builder().bitcast(self.shorts, VECTOR))


def _lengths(squares_of: Callable[[Vec | None], Vec]) -> Vec:
    """`squares_of` returns a sum of squares in each lane, after multiplying the values by that lane's factor."""
    squares = squares_of(None)
    lengths, is_low, is_high = Variable(sqrt(squares)), squares < _LOW, squares > _HIGH
    with when(any_lane(is_low | is_high), likely=False):
        factors = where(is_low, _RESCALE, where(is_high, 1 / _RESCALE, 1.0))
        lengths.value = maximum(_SHORTEST, sqrt(squares_of(factors)) / factors)
    return lengths.value


def row_lengths(rows: list[Pointer], columns: Any) -> Vec:
    """Return the lengths of up to LANES rows, one in each lane. `columns` is a multiple of LANES."""

    def squares_of(factors: Vec | None) -> Vec:
        totals, by_row = [Variable(splat(0.0)) for _ in rows], on_stack(FLOAT, LANES)
        if factors is not None:
            store(by_row, factors)
        for c in loop(0, columns, LANES):
            for index, (row, total) in enumerate(zip(rows, totals, strict=True)):
                value = load(row + c) if factors is None else load(row + c) * by_row[index]
                total.value += value * value
        sums, distance = [total.value for total in totals], 1
        while distance < LANES:
            sums += sums[-1:] * (len(sums) % 2)
            sums, distance = (
                [fold_lanes(x, y, distance) for x, y in zip(sums[::2], sums[1::2], strict=True)],
                2 * distance,
            )
        return sums[0]

    return _lengths(squares_of)


def pair_rows(target: Pointer, pitch: Any, rows: list[Pointer], factors: Pointer, columns: Any) -> None:
    """Multiply each row by its factor, and pair its adjacent values. `target` may be the first row."""
    whole = columns // (2 * LANES) * (2 * LANES)
    for c in loop(0, whole, 2 * LANES):
        words = target + c // 2
        for index, row in enumerate(rows):
            factor = splat(factors[index])
            store(words, round_to_row(load(row + c) * factor, load(row + c + LANES) * factor))
            words = (words + pitch).pinned()
    with when(whole < columns):
        words = target + whole // 2
        for index, row in enumerate(rows):
            value = load(row + whole) * factors[index]
            store_half(words, round_to_row(value, value))
            words = (words + pitch).pinned()


@traced(Kind.VECTOR, Kind.VALUES, Kind.LONG, Kind.LONG)
def column_lengths(values: Pointer, pitch: Any, rows: Any) -> Vec:
    def squares_of(factors: Vec | None) -> Vec:
        def square(row: Any) -> Vec:
            value = load(values + row * pitch) if factors is None else load(values + row * pitch) * factors
            return value * value

        totals, whole = [Variable(splat(0.0)) for _ in range(4)], rows // 4 * 4  # to hide the additions' latency
        for row in loop(0, whole, 4):
            for index, total in enumerate(totals):
                total.value += square(row + index)
        for row in loop(whole, rows):
            totals[0].value += square(row)
        return (totals[0].value + totals[1].value) + (totals[2].value + totals[3].value)

    return _lengths(squares_of)


@traced(Kind.LONG, Kind.VALUES, Kind.LONG, Kind.VALUES, Kind.LONG, Kind.LONG, Kind.LONG, Kind.LONG)
def pair_columns(
    target: Pointer, target_pitch: Any, source: Pointer, pitch: Any, columns: Any, rows: Any, distance: Any
) -> Any:
    """Pair each row with the one `distance` below it.

    Return the number of rows written. One more row follows them, with the scales. `target` may be `source`.
    """
    words = larger(distance, rows - distance)
    for c in loop(0, columns, LANES):
        lengths = column_lengths(source + c, pitch, rows)
        factor = LENGTH / lengths
        for row in loop(0, rows - distance):
            low, high = (load(source + (index * pitch + c)) * factor for index in (row, row + distance))
            store(target + (row * target_pitch + c), round_to_pair(low, high))
        for row in loop(rows - distance, words):
            store(target + (row * target_pitch + c), round_to_pair(load(source + (row * pitch + c)) * factor, 0.0))
        store(target + (words * target_pitch + c), lengths * (1 / LENGTH))
    return words
