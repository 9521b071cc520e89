"""Kernel primitives for raw memory: addresses, indirect calls and atomics."""

from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from darknetpy.jit.emit import INT, LONG, POINTER, SHORT, call, is_set, members, retyped, variable
from darknetpy.jit.kernel import primitive
from darknetpy.jit.kinds import Kind
from darknetpy.jit.target import TARGET
from darknetpy.jit.tracing import Pointer


@primitive(Kind.LONG, None)
def address(b: ir.IRBuilder, pointer: Any) -> Any:
    return b.ptrtoint(pointer, LONG)


@primitive(Kind.FLOATS, Kind.LONG)
def floats_at(b: ir.IRBuilder, location: Any) -> Any:
    return b.inttoptr(location, POINTER)


@primitive(Kind.LONGS, Kind.LONG)
def longs_at(b: ir.IRBuilder, location: Any) -> Any:
    return b.inttoptr(location, POINTER)


@primitive(Kind.LONG, Kind.VALUES)
def item_size(b: ir.IRBuilder, pointer: Pointer) -> Any:
    return LONG(2 if pointer.element == SHORT else 4)


@primitive(Kind.BOOL, None)
def not_null(b: ir.IRBuilder, pointer: Any) -> Any:
    return is_set(b, pointer)


@primitive(Kind.NOTHING, Kind.LONG, None)
def call_at(b: ir.IRBuilder, location: Any, arguments: Any) -> None:
    """Call a C function with the values of a tuple, which may hold other tuples. A bool is passed as an integer."""
    values = [b.zext(value, LONG) if value.type == ir.IntType(1) else value for value in members(b, arguments)]
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    # llvmlite takes a call's signature from its callee, and an opaque pointer has none.
    callee = SimpleNamespace(function_type=function_type, get_reference=b.inttoptr(location, POINTER).get_reference)
    b.call(callee, values)


@primitive(Kind.LONG, Kind.LONGS)
def atomic_load(b: ir.IRBuilder, pointer: Any) -> Any:
    return b.load_atomic(pointer, "seq_cst", 8, typ=LONG)


@primitive(Kind.LONG, Kind.LONGS, Kind.LONG)
def atomic_add(b: ir.IRBuilder, pointer: Any, amount: Any) -> Any:
    return b.atomic_rmw("add", pointer, amount, "seq_cst")


@primitive(Kind.BOOL, Kind.LONGS, Kind.LONG, Kind.LONG)
def atomic_cas(b: ir.IRBuilder, pointer: Any, expected: Any, value: Any) -> Any:
    return b.extract_value(b.cmpxchg(pointer, expected, value, "seq_cst"), 1)


@primitive(Kind.NOTHING)
def pause(b: ir.IRBuilder) -> None:
    if TARGET.is_x86:
        call(b, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(Kind.LONG, Kind.LONG)
def swap_mxcsr(b: ir.IRBuilder, mode: Any) -> Any:
    """Set x86's MXCSR register and return its old value. Do nothing elsewhere, where denormals are not slow."""
    if not TARGET.is_x86:
        return mode
    old, new = variable(b, INT(0)), variable(b, b.trunc(mode, INT))
    call(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), retyped(old))
    call(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), retyped(new))
    return b.zext(b.load(old), LONG)
