"""Kernels: Numba functions on raw pointers, all callable as `entry(arguments, job, scratch)`.

A kernel takes its job's number, its thread's scratch memory, then ints, floats, pointers and named tuples of these.
Its annotations are its signature. It may not allocate or raise, and checks no bounds. It runs without the GIL.

These decorators only take notes. Numba is slow to import, so `compiler` is loaded only for a kernel that is not cached.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from llvmlite import binding

from darknetpy.jit.native import address_of


class Kind(Enum):
    """The types of values in kernels."""

    NOTHING = auto()
    BOOL = auto()
    LONG = auto()
    FLOAT = auto()
    VECTOR = auto()
    MASK = auto()
    FLOATS = auto()
    BYTES = auto()
    INTS = auto()
    LONGS = auto()


Floats = Annotated[Any, Kind.FLOATS]
Bytes = Annotated[Any, Kind.BYTES]
Ints = Annotated[Any, Kind.INTS]
Longs = Annotated[Any, Kind.LONGS]

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class Primitive(NamedTuple):
    function: Callable[..., Any]
    result: Kind
    arguments: tuple[Kind | None, ...]  # None takes any type as it comes


NEW_PRIMITIVES: list[Primitive] = []  # that Numba has not been told of


def primitive(result: Kind, *arguments: Kind | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `function(builder, *IR values)` callable in kernels, without the builder."""

    def note(function: Callable[..., Any]) -> Callable[..., Any]:
        NEW_PRIMITIVES.append(Primitive(function, result, arguments))
        return function

    return note


class _Helper:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba asks this of any global that it does not know."""
        from darknetpy.jit.compiler import inlined

        self._dispatcher = inlined(self._function)  # its type holds it only weakly
        return self._dispatcher._numba_type_


def inline(function: FunctionT) -> FunctionT:
    """A helper for kernels."""
    return cast(FunctionT, _Helper(function))


def hints_of(annotated: Any) -> list[Any]:
    return [hint for name, hint in get_type_hints(annotated, include_extras=True).items() if name != "return"]


def kinds_in(hint: Any) -> list[Kind]:
    """One for each slot that a value of this type fills."""
    if get_origin(hint) is Annotated:
        return [get_args(hint)[1]]
    if issubclass(hint, tuple):
        return [kind for field in hints_of(hint) for kind in kinds_in(field)]
    return [{int: Kind.LONG, bool: Kind.LONG, float: Kind.FLOAT}[hint]]


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _leaves(value)
        else:
            yield value


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.name = function.__name__

    @cached_property
    def _kinds(self) -> list[Kind]:
        return [kind for hint in hints_of(self.function)[2:] for kind in kinds_in(hint)]

    @cached_property
    def _is_float(self) -> list[bool]:
        return [kind is Kind.FLOAT for kind in self._kinds]

    # In Python 3.11, `cached_property` holds a lock while the kernel compiles, and a forked child would inherit it.
    @property
    @cache  # noqa: B019 (kernels live as long as their modules)
    def address(self) -> int:
        return address_of(self.name, Path(inspect.getfile(self.function)), self.module)

    @property
    @cache  # noqa: B019
    def entry(self) -> Callable[..., None]:
        return _ENTRY_TYPE(self.address)

    def module(self) -> binding.ModuleRef:
        from darknetpy.jit.compiler import kernel_module

        return kernel_module(self.function, self._kinds)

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
