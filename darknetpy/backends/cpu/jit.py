"""Kernels: Numba functions on raw pointers, all callable as `entry(arguments, job, scratch)`.

A kernel takes its job's number, its thread's scratch memory, then ints, floats, pointers and named tuples of these.
Its annotations are its signature. It may not allocate or raise, and checks no bounds. It runs without the GIL.
"""

import ctypes
import operator
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import lower_builtin, type_callable

from darknetpy.backends.cpu.native import ENTRY, address_of

Floats = Annotated[Any, types.CPointer(types.float32)]
Bytes = Annotated[Any, types.CPointer(types.uint8)]
Ints = Annotated[Any, types.CPointer(types.int32)]
Longs = Annotated[Any, types.CPointer(types.int64)]

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False}
_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def inline(function: FunctionT) -> FunctionT:
    """A helper for kernels."""
    return numba.njit(function, forceinline=True, **_OPTIONS)


@type_callable(operator.add)
def _type_pointer_sum(context: Any) -> Callable[..., Any]:
    return lambda p, n: p if isinstance(p, types.CPointer) and isinstance(n, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)])


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if issubclass(hint, tuple):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_numba_type(field) for field in fields], hint)
    return {int: types.int64, bool: types.int64, float: types.float32}[hint]


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple | types.BaseTuple):
            yield from _leaves(value)
        else:
            yield value


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.name = function.__name__

    @cached_property
    def _signature(self) -> tuple[Any, ...]:
        hints = get_type_hints(self.function, include_extras=True)
        return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")

    @cached_property
    def _is_float(self) -> list[bool]:
        return [leaf == types.float32 for leaf in _leaves(self._signature[2:])]

    @cached_property
    def address(self) -> int:
        return address_of(self.name, self.function.__module__, self.module)

    @cached_property
    def entry(self) -> Callable[..., None]:
        return _ENTRY_TYPE(self.address)

    def module(self) -> binding.ModuleRef:
        """Numba's IR for the function, with an entry that unpacks its arguments from 8-byte slots."""
        dispatcher = numba.njit(self._signature, forceinline=True, **_OPTIONS)(self.function)
        name = dispatcher.overloads[self._signature].fndesc.mangled_name
        module = binding.parse_assembly(dispatcher.inspect_llvm(self._signature))
        module.link_in(binding.parse_assembly(str(self._entry(name, module))))
        return module

    def _entry(self, callee_name: str, beside: binding.ModuleRef) -> ir.Module:
        long, pointer = ir.IntType(64), ir.PointerType()
        scalars = {types.int64: long, types.float32: ir.FloatType()}
        slots = [scalars.get(leaf, pointer) for leaf in _leaves(self._signature[2:])]
        module = ir.Module()
        module.triple, module.data_layout = beside.triple, beside.data_layout
        # Numba's calling convention puts a result pointer and an exception pointer first.
        callee_type = ir.FunctionType(ir.IntType(32), [pointer, pointer, long, pointer, *slots])
        entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer, long, pointer]), ENTRY)
        builder = ir.IRBuilder(entry.append_basic_block())
        arguments, job, scratch = entry.args
        values = [
            builder.load(builder.gep(arguments, [long(index)], source_etype=long), typ=slot)
            for index, slot in enumerate(slots)
        ]
        unused = [builder.alloca(pointer), builder.alloca(pointer)]
        builder.call(ir.Function(module, callee_type, callee_name), [*unused, job, scratch, *values])
        builder.ret_void()
        return module

    def slots(self, arguments: Iterable[Any]) -> list[Any]:
        """The arguments in a flat list, floats as their bits. Pointers stay as they were given."""
        return [
            struct.unpack("I", struct.pack("f", leaf))[0] if is_float else leaf
            for leaf, is_float in zip(_leaves(arguments), self._is_float, strict=True)
        ]

    def pack(self, arguments: Iterable[Any]) -> np.ndarray:
        """The slots, with arrays as their addresses. The caller keeps the arrays alive."""
        slots = self.slots(arguments)
        return np.array([slot.ctypes.data if isinstance(slot, np.ndarray) else slot for slot in slots], np.int64)

    def run(self, jobs: int, *arguments: Any) -> None:
        """Run jobs 0 to `jobs` - 1 on the calling thread, with no scratch memory."""
        packed = self.pack(arguments)
        for job in range(jobs):
            self.entry(packed.ctypes.data, job, None)


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)
