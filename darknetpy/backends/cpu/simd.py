"""A vector of LANES float32 values for Numba kernels. Scalars mix with vectors in all arithmetic."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

import darknetpy.backends.cpu.emit as emit
from darknetpy.backends.cpu.emit import INT, INT_VECTOR, LONG, MASKS_ARE_FREE, VECTOR
from darknetpy.backends.cpu.target import LANES

Vec = Any  # for annotations


class _Register(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(_Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: _Register) -> None:
        super().__init__(manager, register, register.llvm_type)


vector, mask = _Register("Vec", VECTOR), _Register("Mask", ir.VectorType(ir.IntType(1), LANES))
floats, longs, long = types.CPointer(types.float32), types.CPointer(types.int64), types.int64


def _converted(context: Any, b: ir.IRBuilder, value: Any, given: Any, wanted: Any) -> Any:
    if wanted is vector and given is not vector:
        return emit.splat(b, context.cast(b, value, given, types.float32))
    return value if wanted is None else context.cast(b, value, given, wanted)


def primitive(result: Any, *wanted: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `function(builder, *IR values)` callable in kernels, without the builder."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def typer(a: Any = None, b: Any = None, c: Any = None, d: Any = None) -> Any:
            return result

        def lower(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
            values = [_converted(context, b, *triple) for triple in zip(args, signature.args, wanted, strict=True)]
            value = function(b, *values)
            return context.get_dummy_value() if value is None else value

        type_callable(function)(lambda context: typer)
        lower_builtin(function, *[types.Any] * len(wanted))(lower)
        return function

    return register


def _operator(op: Any, result: Any, build: Callable[[ir.IRBuilder, Any, Any], Any]) -> None:
    def lower(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return build(b, *(_converted(context, b, *pair, vector) for pair in zip(args, signature.args, strict=True)))

    type_callable(op)(lambda context: lambda x, y: result if vector in (x, y) else None)
    for operands in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(op, *operands)(lower)


_FUSE = ["contract"]
_operator(operator.add, vector, lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_operator(operator.sub, vector, lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_operator(operator.mul, vector, lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_operator(operator.truediv, vector, lambda b, x, y: b.fdiv(x, y))
_operator(operator.gt, mask, lambda b, x, y: b.fcmp_ordered(">", x, y))
_operator(operator.eq, mask, lambda b, x, y: b.fcmp_ordered("==", x, y))


@primitive(vector, vector)
def splat(b: ir.IRBuilder, x: Any) -> Any:
    return x


@primitive(vector, vector, vector)
def maximum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    return emit.maximum(b, x, y)


@primitive(vector, vector, vector)
def minimum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    return b.select(b.fcmp_ordered("<", x, y), x, y)


@primitive(vector, mask, vector, vector)
def where(b: ir.IRBuilder, condition: Any, x: Any, y: Any) -> Any:
    return b.select(condition, x, y)


@primitive(vector, vector)
def sqrt(b: ir.IRBuilder, x: Any) -> Any:
    return emit.call(b, f"llvm.sqrt.v{LANES}f32", VECTOR, x)


@primitive(vector, vector)
def power_of_two(b: ir.IRBuilder, rounded: Any) -> Any:
    """2**n, given n + 1.5 * 2**23: that sum holds the integer n in its lowest bits."""
    exponent = b.add(b.bitcast(rounded, INT_VECTOR), emit.splat(b, INT(127)))
    return b.bitcast(b.shl(exponent, emit.splat(b, INT(23))), VECTOR)


@primitive(mask, long, long)
def hashes_reach(b: ir.IRBuilder, first: Any, threshold: Any) -> Any:
    """Where MurmurHash3's 32-bit finalizer of first, first + 1, ... is at least `threshold`."""
    h = b.add(emit.splat(b, b.trunc(first, INT)), ir.Constant(INT_VECTOR, list(range(LANES))))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        h = b.mul(b.xor(h, b.lshr(h, emit.splat(b, INT(shift)))), emit.splat(b, INT(factor)))
    return b.icmp_unsigned(">=", h, emit.splat(b, b.trunc(threshold, INT)))


@primitive(vector, floats)
def load(b: ir.IRBuilder, pointer: Any) -> Any:
    return emit.load(b, pointer)


@primitive(types.none, floats, vector)
def store(b: ir.IRBuilder, pointer: Any, value: Any) -> None:
    emit.store(b, pointer, value)


@primitive(types.none, floats)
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


def _load_first(b: ir.IRBuilder, pointer: Any, count: Any) -> Any:
    slot = cgutils.alloca_once(b, VECTOR)
    _whole_or_masked(b, count, lambda lanes: b.store(emit.load(b, pointer, lanes), slot))
    return b.load(slot)


def _store_first(b: ir.IRBuilder, pointer: Any, count: Any, value: Any) -> None:
    _whole_or_masked(b, count, lambda lanes: emit.store(b, pointer, value, lanes))


# These touch only the first `count` lanes; a count may be 0 or less, or more than LANES.
load_first = primitive(vector, floats, long)(_load_first)
store_first = primitive(types.none, floats, long, vector)(_store_first)


@primitive(types.none, None, None)
def transpose_block(b: ir.IRBuilder, source: Any, target: Any) -> None:
    """Transpose up to LANES x LANES values. Each side is (pointer, pitch, rows, columns); missing values are 0."""

    def rows_of(side: Any) -> list[tuple[Any, Any]]:
        pointer, pitch, rows, columns = cgutils.unpack_tuple(b, side, 4)
        return [
            (b.gep(pointer, [b.mul(pitch, LONG(i))]), b.select(b.icmp_signed(">", rows, LONG(i)), columns, LONG(0)))
            for i in range(LANES)
        ]

    rows = [_load_first(b, *row) for row in rows_of(source)]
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
        _store_first(b, *row, value)
