"""The `routine` decorator. A routine is a C function that is traced (`tracing.py`), and that kernels call.

Its first argument is its variant, a named tuple that is known while it is traced. The annotations of the others are its
signature, as in a kernel. Inner loops are routines, because Python unrolls them, and tracing a variant takes a tenth of
the time that Numba would.
"""

import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from darknetpy.jit.emit import FLOAT, LONG, POINTER
from darknetpy.jit.kinds import ELEMENTS, Kind, hints_of, is_tuple, kinds_in
from darknetpy.jit.native import ENTRY, address_of
from darknetpy.jit.tracing import Pointer, Value, tracing_into


def _argument(hint: Any, parameters: Iterator[Any]) -> Any:
    if is_tuple(hint):
        return hint(*(_argument(field, parameters) for field in hints_of(hint)))
    (kind,) = kinds_in(hint)
    return Pointer(next(parameters), ELEMENTS[kind]) if kind in ELEMENTS else Value(next(parameters))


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
        hints, module = hints_of(self.function)[1:], ir.Module()
        types = [{Kind.LONG: LONG, Kind.FLOAT: FLOAT}.get(kind, POINTER) for hint in hints for kind in kinds_in(hint)]
        entry = ir.Function(module, ir.FunctionType(ir.VoidType(), types), ENTRY)
        b, parameters = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
        with tracing_into(b):
            self.function(variant, *(_argument(hint, parameters) for hint in hints))
        b.ret_void()
        return binding.parse_assembly(str(module))


routine = Routine  # the decorator
