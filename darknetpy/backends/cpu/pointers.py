"""Raw memory for kernels: addresses, stack space, calls by address and atomic counters."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknetpy.backends.cpu.emit import FLOAT, INT, LONG, call
from darknetpy.backends.cpu.simd import floats, long, longs, primitive
from darknetpy.backends.cpu.target import TARGET

STACK_LONGS = 36


@primitive(long, None)
def address(b: ir.IRBuilder, pointer: Any) -> Any:
    return b.ptrtoint(pointer, LONG)


@primitive(floats, long)
def floats_at(b: ir.IRBuilder, location: Any) -> Any:
    return b.inttoptr(location, FLOAT.as_pointer())


@primitive(longs, long)
def longs_at(b: ir.IRBuilder, location: Any) -> Any:
    return b.inttoptr(location, LONG.as_pointer())


@primitive(types.boolean, None)
def given(b: ir.IRBuilder, pointer: Any) -> Any:
    return cgutils.is_not_null(b, pointer)


@primitive(longs)
def stack_longs(b: ir.IRBuilder) -> Any:
    return cgutils.alloca_once(b, LONG, size=STACK_LONGS)


@primitive(types.none, long, None)
def call_at(b: ir.IRBuilder, location: Any, arguments: Any) -> None:
    """Call a C function with the values of a tuple."""
    values = cgutils.unpack_tuple(b, arguments)
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    b.call(b.inttoptr(location, function_type.as_pointer()), values)


@primitive(long, longs)
def atomic_read(b: ir.IRBuilder, pointer: Any) -> Any:
    return b.load_atomic(pointer, "seq_cst", 8)


@primitive(long, longs, long)
def atomic_add(b: ir.IRBuilder, pointer: Any, amount: Any) -> Any:
    return b.atomic_rmw("add", pointer, amount, "seq_cst")


@primitive(types.boolean, longs, long, long)
def atomic_replace(b: ir.IRBuilder, pointer: Any, expected: Any, value: Any) -> Any:
    return b.extract_value(b.cmpxchg(pointer, expected, value, "seq_cst"), 1)


@primitive(types.none)
def pause(b: ir.IRBuilder) -> None:
    if TARGET.is_x86:
        call(b, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(long, long)
def swap_float_mode(b: ir.IRBuilder, mode: Any) -> Any:
    """Set x86's MXCSR register and return its old value. Elsewhere denormals cost nothing, and this does nothing."""
    if not TARGET.is_x86:
        return mode
    old, new = cgutils.alloca_once(b, INT), cgutils.alloca_once_value(b, b.trunc(mode, INT))
    call(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), old)
    call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), new)
    return b.zext(b.load(old), LONG)
