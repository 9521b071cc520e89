"""Kernel primitives on vectors of LANES float32 values. A scalar operand is broadcast to all lanes.

Loads and stores take a pointer to float32 or to bfloat16, and convert the values.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

import darknetpy.jit.emit as emit
from darknetpy.jit.emit import INT, INT_VECTOR, LONG, MASKS_ARE_FREE, PAIRS, SHORT, VECTOR
from darknetpy.jit.kernel import primitive
from darknetpy.jit.kinds import Kind
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, Value, branches, choose, smaller

Vec = Any  # for annotations
Vecs = tuple[Vec, ...]

_ROUNDER = 1.5 * 2**23  # adding this rounds a float to an integer, which the sum has in its lowest bits
EXPONENT_ROUNDER = _ROUNDER + 127  # with the bias of a float's exponent
_ALTERNATING = [half * LANES + lane for lane in range(LANES) for half in (0, 1)]


@primitive(Kind.VECTOR, Kind.VECTOR)
def splat(b: ir.IRBuilder, x: Any) -> Any:
    return x


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def maximum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    return emit.maximum(b, x, y)


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def minimum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered("<", x, y), x, y)


@primitive(Kind.VECTOR, Kind.MASK, Kind.VECTOR, Kind.VECTOR)
def where(b: ir.IRBuilder, condition: Any, x: Any, y: Any) -> Any:
    return b.select(condition, x, y)


@primitive(Kind.VECTOR, Kind.VECTOR)
def sqrt(b: ir.IRBuilder, x: Any) -> Any:
    return emit.call(b, f"llvm.sqrt.v{LANES}f32", VECTOR, x)


@primitive(Kind.VECTOR, Kind.VECTOR)
def power_of_two(b: ir.IRBuilder, rounded: Any) -> Any:
    """Return 2**n, given n + EXPONENT_ROUNDER."""
    return b.bitcast(b.shl(b.bitcast(rounded, INT_VECTOR), INT_VECTOR(23)), VECTOR)


def _avx512(b: ir.IRBuilder, name: str, *arguments: Any, rounding: bool = True) -> Any:
    options = VECTOR(None), SHORT(-1), *[INT(4)] * rounding  # all lanes, in the current rounding mode
    return emit.call(b, f"llvm.x86.avx512.{name}.ps.512", VECTOR, *arguments, *options)


@primitive(Kind.VECTOR, Kind.VECTOR)
def fraction(b: ir.IRBuilder, x: Any) -> Any:
    """Return x - floor(x). This and the next two need AVX-512."""
    return _avx512(b, "mask.reduce", x, INT(9))


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def scaled(b: ir.IRBuilder, x: Any, exponent: Any) -> Any:
    """Return x * 2**floor(exponent)."""
    return _avx512(b, "mask.scalef", x, exponent)


@primitive(Kind.VECTOR, Kind.VECTOR)
def rough_reciprocal(b: ir.IRBuilder, x: Any) -> Any:
    return _avx512(b, "rcp14", x, rounding=False)


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def leaky(b: ir.IRBuilder, x: Any, slope: Any) -> Any:
    return emit.leaky(b, x, slope)


def _rounded(b: ir.IRBuilder, low: Any, high: Any, order: Sequence[int]) -> Any:
    shorts = [b.bitcast(b.fadd(x, VECTOR(_ROUNDER), flags=["contract"]), PAIRS) for x in (low, high)]
    return b.bitcast(emit.shuffled(b, shorts[0], shorts[1], [2 * lane for lane in order]), VECTOR)


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def round_to_pair(b: ir.IRBuilder, low: Any, high: Any) -> Any:
    """Round two vectors to 16-bit integers, and return them as the two halves of each lane."""
    return _rounded(b, low, high, _ALTERNATING)


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def round_to_row(b: ir.IRBuilder, first: Any, second: Any) -> Any:
    """Round two vectors to 16-bit integers, and return them one after the other."""
    return _rounded(b, first, second, range(2 * LANES))


@primitive(Kind.BOOL, Kind.MASK)
def any_lane(b: ir.IRBuilder, mask: Any) -> Any:
    return emit.is_set(b, b.bitcast(mask, ir.IntType(LANES)))


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR, Kind.LONG)
def fold_lanes(b: ir.IRBuilder, x: Any, y: Any, distance: Any) -> Any:
    """Add the lanes that lie `distance` apart, a constant. The first of a pair gets x's sum, the second y's."""
    step = distance.constant
    own = [LANES + lane if lane & step else lane for lane in range(LANES)]
    return b.fadd(emit.shuffled(b, x, y, own), emit.shuffled(b, x, y, [lane ^ step for lane in own]))


@primitive(Kind.FLOAT, Kind.VECTOR)
def sum_lanes(b: ir.IRBuilder, x: Any) -> Any:
    while (half := x.type.count // 2) > 0:
        low, high = (ir.VectorType(INT, half)(list(range(start, start + half))) for start in (0, half))
        x = b.fadd(b.shuffle_vector(x, x, low), b.shuffle_vector(x, x, high))
    return b.extract_element(x, INT(0))


@primitive(Kind.MASK, Kind.LONG, Kind.LONG)
def hash_at_least(b: ir.IRBuilder, first: Any, threshold: Any) -> Any:
    """Return the mask of lanes i where MurmurHash3's 32-bit finalizer of `first` + i is at least `threshold`."""
    h = b.add(emit.splat(b, b.trunc(first, INT)), ir.Constant(INT_VECTOR, list(range(LANES))))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        h = b.mul(b.xor(h, b.lshr(h, emit.splat(b, INT(shift)))), emit.splat(b, INT(factor)))
    return b.icmp_unsigned(">=", h, emit.splat(b, b.trunc(threshold, INT)))


def _widened(b: ir.IRBuilder, stored: Any) -> Any:
    return stored if stored.type == VECTOR else emit.from_bfloat16(b, stored)


def _as_stored(b: ir.IRBuilder, value: Any, pointer: Pointer) -> Any:
    return emit.to_bfloat16(b, value) if pointer.element == SHORT and value.type == VECTOR else value


def _masks(b: ir.IRBuilder, count: Any) -> Iterator[Any]:
    """Yield masks for loading the first `count` lanes, each with the builder in the branch where it applies."""
    if MASKS_ARE_FREE:
        yield emit.first_lanes(b, count)
        return
    with b.if_else(b.icmp_signed(">=", count, LONG(LANES)), likely=True) as (whole, part):
        with whole:
            yield None
        with part:
            yield emit.first_lanes(b, count)


def _load_first(b: ir.IRBuilder, pointer: Pointer, count: Any) -> Any:
    slot = emit.variable(b, ir.VectorType(pointer.element, LANES)(None))
    for mask in _masks(b, count):
        b.store(emit.load(b, pointer.ir, mask, pointer.element), slot)
    return b.load(slot)


def _store_first(b: ir.IRBuilder, pointer: Pointer, count: Any, value: Any) -> None:
    value = _as_stored(b, value, pointer)
    for mask in emit.each_mask(b, count):
        emit.store(b, pointer.ir, value, mask)


@primitive(Kind.VECTOR, Kind.VALUES)
def load(b: ir.IRBuilder, pointer: Pointer) -> Any:
    return _widened(b, emit.load(b, pointer.ir, None, pointer.element))


@primitive(Kind.NOTHING, Kind.VALUES, Kind.VECTOR)
def store(b: ir.IRBuilder, pointer: Pointer, value: Any) -> None:
    emit.store(b, pointer.ir, _as_stored(b, value, pointer))


@primitive(Kind.NOTHING, Kind.VALUES, Kind.VECTOR, Kind.VECTOR)
def store_both(b: ir.IRBuilder, pointer: Pointer, first: Any, second: Any) -> None:
    """Store two adjacent vectors. One instruction rounds both to bfloat16."""
    if pointer.element == SHORT:
        emit.store(b, pointer.ir, emit.to_bfloat16(b, first, second))
    else:
        emit.store(b, pointer.ir, first)
        emit.store(b, (pointer + LANES).ir, second)


@primitive(Kind.NOTHING, Kind.FLOATS, Kind.VECTOR)
def store_half(b: ir.IRBuilder, pointer: Any, value: Any) -> None:
    emit.store(b, pointer, value, emit.HALF)


@primitive(Kind.NOTHING, None)
def prefetch(b: ir.IRBuilder, pointer: Any) -> None:
    emit.prefetch(b, pointer)


@primitive(Kind.VECTOR, Kind.VALUES, Kind.LONG)
def load_first(b: ir.IRBuilder, pointer: Pointer, count: Any) -> Any:
    """Load the first `count` lanes, and set the rest to 0. `count` may be negative, or more than LANES."""
    return _widened(b, _load_first(b, pointer, count))


@primitive(Kind.NOTHING, Kind.VALUES, Kind.LONG, Kind.VECTOR)
def store_first(b: ir.IRBuilder, pointer: Pointer, count: Any, value: Any) -> None:
    _store_first(b, pointer, count, value)


@primitive(Kind.NOTHING, Kind.VALUES, Kind.LONG, Kind.VALUES, Kind.LONG)
def copy_first(b: ir.IRBuilder, target: Pointer, stored: Any, source: Pointer, loaded: Any) -> None:
    """Do `store_first` of `load_first`, without converting the values if their type stays the same."""
    value = _load_first(b, source, loaded)
    _store_first(b, target, stored, value if source.element == target.element else _widened(b, value))


@primitive(Kind.VECTOR, Kind.VALUES, Kind.LONG, Kind.VALUES, Kind.LONG)
def load_bfloat16_pairs(b: ir.IRBuilder, low: Pointer, low_count: Any, high: Pointer, high_count: Any) -> Any:
    """Do `load_first` at two pointers of one type, and return the values in bfloat16, as the halves of each lane."""
    halves = [_load_first(b, low, low_count), _load_first(b, high, high_count)]
    if low.element != SHORT:
        halves = [emit.to_bfloat16(b, *halves)] * 2
    return b.bitcast(emit.shuffled(b, halves[0], halves[1], _ALTERNATING), VECTOR)


@primitive(Kind.NOTHING, Kind.VALUES, None, Kind.VALUES, None)
def transpose_block(b: ir.IRBuilder, source: Pointer, source_sizes: Any, target: Pointer, target_sizes: Any) -> None:
    """Transpose up to LANES x LANES values. Each side's sizes are (pitch, rows, columns); missing values are 0."""

    def rows_of(pointer: Pointer, sizes: Any, is_whole: bool) -> Iterator[tuple[Pointer, Any]]:
        pitch, rows, columns = map(Value, emit.members(b, sizes))
        for i in range(LANES):
            yield pointer, LONG(LANES) if is_whole else choose(rows > i, columns, 0).ir
            pointer = (pointer + pitch).pinned()

    counts = [Value(count) for sizes in (source_sizes, target_sizes) for count in emit.members(b, sizes)[1:]]
    for is_whole in branches(reduce(smaller, counts) >= LANES):
        rows = [_widened(b, _load_first(b, *row)) for row in rows_of(source, source_sizes, is_whole)]
        distance = 1
        while distance < LANES:  # swap the off-diagonal blocks of each size
            low = [j if not j & distance else LANES + j - distance for j in range(LANES)]
            high = [j + distance if not j & distance else LANES + j for j in range(LANES)]
            rows = [
                emit.shuffled(b, rows[i & ~distance], rows[i | distance], high if i & distance else low)
                for i in range(LANES)
            ]
            distance *= 2
        for row, value in zip(rows_of(target, target_sizes, is_whole), rows, strict=True):
            _store_first(b, *row, value)
