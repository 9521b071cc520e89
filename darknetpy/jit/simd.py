"""Kernel primitives on vectors of LANES float32 values. A scalar operand is broadcast to all lanes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

import darknetpy.jit.emit as emit
from darknetpy.jit.emit import INT, INT_VECTOR, LONG, MASKS_ARE_FREE, VECTOR
from darknetpy.jit.kernel import Kind, primitive
from darknetpy.jit.target import LANES

Vec = Any  # for annotations
Vecs = tuple[Vec, ...]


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
    """Return 2**n, given n + 1.5 * 2**23, a float whose lowest bits hold the integer n."""
    exponent = b.add(b.bitcast(rounded, INT_VECTOR), emit.splat(b, INT(127)))
    return b.bitcast(b.shl(exponent, emit.splat(b, INT(23))), VECTOR)


@primitive(Kind.VECTOR, Kind.VECTOR, Kind.VECTOR)
def round_to_pair(b: ir.IRBuilder, low: Any, high: Any) -> Any:
    """Round two vectors to 16-bit integers, and return them as the two halves of each lane."""
    # Adding 1.5 * 2**23 leaves the rounded integer in a float's lowest bits.
    low, high = (b.bitcast(b.fadd(x, VECTOR(1.5 * 2**23), flags=["contract"]), INT_VECTOR) for x in (low, high))
    return b.bitcast(b.or_(b.and_(low, INT_VECTOR(0xFFFF)), b.shl(high, INT_VECTOR(16))), VECTOR)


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


@primitive(Kind.VECTOR, Kind.FLOATS)
def load(b: ir.IRBuilder, pointer: Any) -> Any:
    return emit.load(b, pointer)


@primitive(Kind.NOTHING, Kind.FLOATS, Kind.VECTOR)
def store(b: ir.IRBuilder, pointer: Any, value: Any) -> None:
    emit.store(b, pointer, value)


@primitive(Kind.NOTHING, Kind.FLOATS)
def prefetch(b: ir.IRBuilder, pointer: Any) -> None:
    emit.prefetch(b, pointer)


def _whole_or_masked(b: ir.IRBuilder, count: Any, access: Callable[[Any], Any]) -> None:
    if MASKS_ARE_FREE:
        access(emit.first_lanes(b, count))
        return
    with b.if_else(b.icmp_signed(">=", count, LONG(LANES)), likely=True) as (whole, part):
        with whole:
            access(None)
        with part:
            access(emit.first_lanes(b, count))


@primitive(Kind.VECTOR, Kind.FLOATS, Kind.LONG)
def load_first(b: ir.IRBuilder, pointer: Any, count: Any) -> Any:
    """Load the first `count` lanes, and set the rest to 0. `count` may be negative, or more than LANES."""
    slot = emit.variable(b, emit.ZERO)
    _whole_or_masked(b, count, lambda lanes: b.store(emit.load(b, pointer, lanes), slot))
    return b.load(slot)


@primitive(Kind.NOTHING, Kind.FLOATS, Kind.LONG, Kind.VECTOR)
def store_first(b: ir.IRBuilder, pointer: Any, count: Any, value: Any) -> None:
    _whole_or_masked(b, count, lambda lanes: emit.store(b, pointer, value, lanes))


@primitive(Kind.NOTHING, None, None)
def transpose_block(b: ir.IRBuilder, source: Any, target: Any) -> None:
    """Transpose up to LANES x LANES values. Each side is (pointer, pitch, rows, columns); missing values are 0."""

    def rows_of(side: Any) -> list[tuple[Any, Any]]:
        pointer, pitch, rows, columns = emit.members(b, side)
        starts = [emit.advanced(b, pointer, b.mul(pitch, LONG(i))) for i in range(LANES)]
        counts = [b.select(b.icmp_signed(">", rows, LONG(i)), columns, LONG(0)) for i in range(LANES)]
        return list(zip(starts, counts, strict=True))

    rows = [load_first(b, *row) for row in rows_of(source)]
    distance = 1
    while distance < LANES:  # swap the off-diagonal blocks of each size
        low = [j if not j & distance else LANES + j - distance for j in range(LANES)]
        high = [j + distance if not j & distance else LANES + j for j in range(LANES)]
        rows = [
            b.shuffle_vector(rows[i & ~distance], rows[i | distance], INT_VECTOR(high if i & distance else low))
            for i in range(LANES)
        ]
        distance *= 2
    for row, value in zip(rows_of(target), rows, strict=True):
        store_first(b, *row, value)
