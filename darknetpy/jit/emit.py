"""Helpers that emit vector instructions as LLVM IR, for the GEMM microkernel and the kernels' primitives."""

from collections.abc import Iterable, Iterator
from typing import Any

from llvmlite import ir

from darknetpy.jit.target import LANES, TARGET

FLOAT, INT, LONG, POINTER = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.PointerType()
BYTE, SHORT = ir.IntType(8), ir.IntType(16)  # memory holds a bfloat16 as a SHORT: the upper half of a float32
VECTOR, INT_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
SHORTS, PAIRS = ir.VectorType(SHORT, LANES), ir.VectorType(SHORT, 2 * LANES)
HALF = ir.VectorType(ir.IntType(1), LANES)([lane < LANES // 2 for lane in range(LANES)])  # a mask
MASKS_ARE_FREE = TARGET.name == "avx512"


class _BFloat(ir.Type):
    """LLVM's bfloat16 type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()
_BFLOATS, _BFLOAT_PAIRS = ir.VectorType(_BFLOAT, LANES), ir.VectorType(_BFLOAT, 2 * LANES)


def retyped(pointer: Any, pointer_type: ir.Type = POINTER) -> Any:
    """Return the same pointer with another of llvmlite's types. Ours are opaque, and Numba's may still be typed.

    LLVM has only one pointer type, so this emits nothing. `bitcast` would return its argument unchanged.
    """
    return ir.FormattedConstant(pointer_type, pointer.get_reference())


def advanced(b: ir.IRBuilder, pointer: Any, count: Any, element: ir.Type = FLOAT) -> Any:
    return b.gep(pointer, [count], source_etype=element)


def call(b: ir.IRBuilder, name: str, result: ir.Type, *args: Any) -> Any:
    function = b.module.globals.get(name)
    return b.call(function or ir.Function(b.module, ir.FunctionType(result, [arg.type for arg in args]), name), args)


def variable(b: ir.IRBuilder, value: Any) -> Any:
    """Return a stack slot holding `value`. It is allocated in the entry block, so LLVM can keep it in a register."""
    with b.goto_entry_block():
        slot = b.alloca(value.type)
    b.store(value, slot)
    return slot


def in_register(b: ir.IRBuilder, pointer: Any, side_effect: bool = False) -> Any:
    """Pin the pointer in a register. LLVM would use indexed addressing, which costs Intel cores an extra micro-op."""
    return b.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=side_effect)


def compute_now(b: ir.IRBuilder, vectors: list[Any]) -> None:
    """Keep later loads from moving above these values. LLVM would hoist them until it ran out of registers."""
    constraints = ",".join(["v" if TARGET.is_x86 else "w"] * len(vectors))
    b.asm(ir.FunctionType(ir.VoidType(), [x.type for x in vectors]), "", constraints, vectors, side_effect=True)


def is_set(b: ir.IRBuilder, value: Any) -> Any:
    return b.icmp_unsigned("!=", value, value.type(None))


def members(b: ir.IRBuilder, values: Any) -> list[Any]:
    """Return the values in a tuple, and in the tuples within it."""
    if not isinstance(values.type, ir.ArrayType | ir.BaseStructType):
        return [values]
    return [leaf for index in range(len(values.type.elements)) for leaf in members(b, b.extract_value(values, index))]


def splat(b: ir.IRBuilder, scalar: Any) -> Any:
    first = b.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined), scalar, INT(0))
    return b.shuffle_vector(first, first, ir.Constant(INT_VECTOR, None))


def splat_lane(b: ir.IRBuilder, vector: Any, lane: int) -> Any:
    return b.shuffle_vector(vector, vector, INT_VECTOR(lane))


def shuffled(b: ir.IRBuilder, x: Any, y: Any, lanes: Iterable[int]) -> Any:
    """Return these lanes of x, whose numbers continue into y."""
    indices = list(lanes)
    return b.shuffle_vector(x, y, ir.VectorType(INT, len(indices))(indices))


def multiply_add(b: ir.IRBuilder, x: Any, y: Any, z: Any) -> Any:
    return call(b, f"llvm.fmuladd.v{LANES}f32", VECTOR, x, y, z)


def multiply_add_bfloat16(b: ir.IRBuilder, x: Any, y: Any, z: Any) -> Any:
    """Add the products of each lane's two bfloat16 values to z."""
    pairs = b.bitcast(x, _BFLOAT_PAIRS), b.bitcast(y, _BFLOAT_PAIRS)
    return call(b, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, z, *pairs)


def to_bfloat16(b: ir.IRBuilder, *vectors: Any) -> Any:
    """Round one or two vectors to the nearest bfloat16, and return them as one vector of SHORT."""
    if len(vectors) == 1:
        return b.bitcast(call(b, "llvm.x86.avx512bf16.cvtneps2bf16.512", _BFLOATS, *vectors), SHORTS)
    return b.bitcast(call(b, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _BFLOAT_PAIRS, *vectors[::-1]), PAIRS)


def from_bfloat16(b: ir.IRBuilder, shorts: Any) -> Any:
    return b.bitcast(b.shl(b.zext(shorts, INT_VECTOR), INT_VECTOR(16)), VECTOR)


def multiply_add_pairs(b: ir.IRBuilder, x: Any, y: Any, z: Any) -> Any:
    """Add the products of each lane's two 16-bit integers to z, on x86. With VNNI, LLVM makes this one instruction."""
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[LANES]
    return b.add(z, call(b, f"llvm.x86.{name}", INT_VECTOR, b.bitcast(x, PAIRS), b.bitcast(y, PAIRS)))


def maximum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    """Return the maximum as x86's own instruction does: `y` if either is NaN."""
    return b.select(b.fcmp_ordered(">", x, y), x, y)


def leaky(b: ir.IRBuilder, x: Any, slope: Any) -> Any:
    """Return max(x, slope * x). NEON's own maximum needs no register for a mask, and agrees here about NaN."""
    if TARGET.name == "neon":
        return call(b, f"llvm.maximum.v{LANES}f32", VECTOR, x, b.fmul(x, slope))
    return maximum(b, x, b.fmul(x, slope))


def first_lanes(b: ir.IRBuilder, count: Any) -> Any:
    return b.icmp_signed("<", ir.Constant(INT_VECTOR, list(range(LANES))), splat(b, b.trunc(count, INT)))


def each_mask(b: ir.IRBuilder, count: Any) -> Iterator[Any]:
    """Yield masks for the first `count` lanes, each with the builder in the branch where it applies.

    AMD's masked stores are slow in AVX2, so a whole vector, half of one and none get branches of their own.
    """
    if MASKS_ARE_FREE:
        yield first_lanes(b, count)
        return
    with b.if_else(b.icmp_signed(">=", count, LONG(LANES)), likely=True) as (whole, part):
        with whole:
            yield None
        with part, b.if_else(b.icmp_signed("==", count, LONG(LANES // 2))) as (half, other):
            with half:
                yield HALF
            with other, b.if_then(b.icmp_signed(">", count, LONG(0))):
                yield first_lanes(b, count)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}.p0"


def load(b: ir.IRBuilder, pointer: Any, mask: Any = None, element: ir.Type = FLOAT) -> Any:
    """Load a vector. Lanes outside the mask are not read, and are 0."""
    pointer, vector = retyped(pointer), ir.VectorType(element, LANES)
    if mask is None:
        return b.load(pointer, align=2, typ=vector)
    return call(b, f"llvm.masked.load.{_suffix(vector)}", vector, pointer, INT(2), mask, vector(None))


def store(b: ir.IRBuilder, pointer: Any, value: Any, mask: Any = None) -> None:
    pointer = retyped(pointer)
    if mask is None:
        b.store(value, pointer, align=2)
    elif mask is HALF:
        b.store(shuffled(b, value, value, range(LANES // 2)), pointer, align=2)
    else:
        call(b, f"llvm.masked.store.{_suffix(value.type)}", ir.VoidType(), value, pointer, INT(2), mask)


def prefetch(b: ir.IRBuilder, pointer: Any) -> None:
    """Prefetch into the L2 cache. Any address is safe."""
    call(b, "llvm.prefetch.p0", ir.VoidType(), retyped(pointer), INT(0), INT(2), INT(1))
