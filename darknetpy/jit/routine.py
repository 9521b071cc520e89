"""The `routine` decorator. A routine is a C function that is traced (`tracing.py`), and that kernels call.

Its first argument is its variant, a named tuple that is known while it is traced. The annotations of the others are its
signature, as in a kernel. Inner loops are routines, because Python unrolls them, and tracing a variant takes a tenth of
the time that Numba would. For the same reasons, a `traced_kernel` is a whole kernel that is traced.
"""

import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from darknetpy.jit.emit import FLOAT, LONG, POINTER, advanced
from darknetpy.jit.kernel import Kernel, Variant
from darknetpy.jit.kinds import ELEMENTS, Kind, hints_of, is_tuple, kinds_in
from darknetpy.jit.native import ENTRY, address_of
from darknetpy.jit.tracing import Pointer, Value, builder, tracing_into


def _llvm_type(kind: Kind) -> ir.Type:
    return {Kind.LONG: LONG, Kind.FLOAT: FLOAT}.get(kind, POINTER)


def _typed(value: Any, kind: Kind) -> Pointer | Value:
    return Pointer(value, ELEMENTS[kind]) if kind in ELEMENTS else Value(value)


def _argument(hint: Any, leaves: Iterator[Any]) -> Any:
    return hint(*(_argument(field, leaves) for field in hints_of(hint))) if is_tuple(hint) else next(leaves)


def _traced(types: list[ir.Type], body: Callable[..., None]) -> binding.ModuleRef:
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), types), ENTRY)
    with tracing_into(ir.IRBuilder(entry.append_basic_block())):
        body(*entry.args)
        builder().ret_void()
    return binding.parse_assembly(str(module))


def _name(setting: Any) -> str:
    if isinstance(setting, tuple):
        return "_".join(map(_name, setting))
    return (setting.name if isinstance(setting, Enum) else str(setting)).lower().replace("-", "m")


class Routine:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @cache  # noqa: B019 (routines live as long as their modules)
    def address(self, variant: tuple[Any, ...]) -> int:
        name = f"{self.function.__name__}_{_name(variant)}"
        return address_of(name, Path(inspect.getfile(self.function)), lambda: self.module(variant))

    def module(self, variant: tuple[Any, ...]) -> binding.ModuleRef:
        hints = hints_of(self.function)[1:]
        kinds = [kind for hint in hints for kind in kinds_in(hint)]

        def body(*parameters: Any) -> None:
            leaves = map(_typed, parameters, kinds)
            self.function(variant, *(_argument(hint, leaves) for hint in hints))

        return _traced([*map(_llvm_type, kinds)], body)


class TracedKernel(Kernel):
    """Its `Fixed` arguments are Python's integers while it is traced."""

    def module(self, variant: Variant = ()) -> binding.ModuleRef:
        def body(arguments: Any, job: Any, scratch: Any) -> None:
            def read(index: int, slot: Kind | int) -> Any:
                if isinstance(slot, int):
                    return slot
                place = advanced(builder(), arguments, LONG(index), LONG)
                return _typed(builder().load(place, typ=_llvm_type(slot)), slot)

            slots = starmap(read, enumerate(self.slot_kinds(variant)))
            leaves = iter([Value(job), *[Pointer(scratch, FLOAT)] * self.takes_scratch, *slots])
            self.function(*(_argument(hint, leaves) for hint in hints_of(self.function)))

        return _traced([POINTER, LONG, POINTER], body)


routine, traced_kernel = Routine, TracedKernel  # the decorators
