"""Vector instructions as LLVM IR, shared by the register tile and the kernels' vector type."""

from typing import Any

from llvmlite import ir

from darknetpy.jit.target import LANES, TARGET

FLOAT, INT, LONG, POINTER = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.PointerType()
VECTOR, INT_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
ZERO = ir.Constant(VECTOR, None)
MASKS_ARE_FREE = TARGET.name == "avx512"


def call(b: ir.IRBuilder, name: str, result: ir.Type, *args: Any) -> Any:
    function = b.module.globals.get(name)
    return b.call(function or ir.Function(b.module, ir.FunctionType(result, [arg.type for arg in args]), name), args)


def variable(b: ir.IRBuilder, value: Any) -> Any:
    """A place on the stack. Only those made in the entry block become registers."""
    with b.goto_entry_block():
        place = b.alloca(value.type)
    b.store(value, place)
    return place


def in_register(b: ir.IRBuilder, pointer: Any) -> Any:
    """Keeps LLVM from folding the pointer's sum into each address, which costs Intel's cores a second operation."""
    return b.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)


def is_set(b: ir.IRBuilder, value: Any) -> Any:
    return b.icmp_unsigned("!=", value, value.type(None))


def members(b: ir.IRBuilder, values: Any) -> list[Any]:
    return [b.extract_value(values, index) for index in range(len(values.type.elements))]


def splat(b: ir.IRBuilder, scalar: Any) -> Any:
    first = b.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined), scalar, INT(0))
    return b.shuffle_vector(first, first, ir.Constant(INT_VECTOR, None))


def multiply_add(b: ir.IRBuilder, x: Any, y: Any, z: Any) -> Any:
    return call(b, f"llvm.fmuladd.v{LANES}f32", VECTOR, x, y, z)


def maximum(b: ir.IRBuilder, x: Any, y: Any) -> Any:
    """In the form of x86's own instruction: `y` wins where either is NaN."""
    return b.select(b.fcmp_ordered(">", x, y), x, y)


def first_lanes(b: ir.IRBuilder, count: Any) -> Any:
    return b.icmp_signed("<", ir.Constant(INT_VECTOR, list(range(LANES))), splat(b, b.trunc(count, INT)))


def load(b: ir.IRBuilder, pointer: Any, mask: Any = None) -> Any:
    """Lanes outside the mask are not read, and give 0."""
    pointer = b.bitcast(pointer, VECTOR.as_pointer())
    if mask is None:
        return b.load(pointer, align=4)
    return call(b, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, pointer, INT(4), mask, ZERO)


def store(b: ir.IRBuilder, pointer: Any, value: Any, mask: Any = None) -> None:
    pointer = b.bitcast(pointer, VECTOR.as_pointer())
    if mask is None:
        b.store(value, pointer, align=4)
    else:
        call(b, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, INT(4), mask)


def prefetch(b: ir.IRBuilder, pointer: Any) -> None:
    """Into the second-level cache. Any address is safe."""
    call(b, "llvm.prefetch.p0", ir.VoidType(), b.bitcast(pointer, FLOAT.as_pointer()), INT(0), INT(2), INT(1))
