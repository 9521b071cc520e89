"""The `kernel`, `inline` and `primitive` decorators. A kernel is a Numba function on raw pointers.

A kernel takes its job's index, then optionally `scratch`, its thread's scratch memory, then ints, floats, pointers and
named tuples of these. Its annotations are its signature. It runs without the GIL, must not allocate or raise, and
checks no bounds. Every kernel compiles to the same C signature, `entry(arguments, job, scratch)`.

Numba is slow to import, so the decorators compile nothing, and `compiler` is imported only on a cache miss.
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
    arguments: tuple[Kind | None, ...]  # None accepts any type, without conversion


NEW_PRIMITIVES: list[Primitive] = []  # not yet registered with Numba


def primitive(result: Kind, *arguments: Kind | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `function(builder, *IR values)` callable in kernels, without the builder."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        NEW_PRIMITIVES.append(Primitive(function, result, arguments))
        return function

    return register


class _InlineFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _numba_type_(self) -> Any:
        """Compile the function on first use: Numba reads this attribute of any global whose type it does not know."""
        from darknetpy.jit.compiler import inlined

        self._dispatcher = inlined(self._function)  # its type holds it only weakly
        return self._dispatcher._numba_type_


def inline(function: FunctionT) -> FunctionT:
    """Make the function callable in kernels, and only there."""
    return cast(FunctionT, _InlineFunction(function))


@inline
def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def hints_of(annotated: Any) -> list[Any]:
    return [hint for name, hint in get_type_hints(annotated, include_extras=True).items() if name != "return"]


def kinds_in(hint: Any) -> list[Kind]:
    """Return the kind of each argument slot that a value of this type fills."""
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
        self._takes_scratch = "scratch" in function.__annotations__

    @cached_property
    def _kinds(self) -> list[Kind]:
        hints = hints_of(self.function)[2 if self._takes_scratch else 1 :]
        return [kind for hint in hints for kind in kinds_in(hint)]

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

        return kernel_module(self.function, self._kinds, self._takes_scratch)

    def slots(self, arguments: Iterable[Any]) -> list[Any]:
        """Flatten the arguments into a list, with floats as their bit patterns. Pointers are left unchanged."""
        return [
            struct.unpack("I", struct.pack("f", leaf))[0] if kind is Kind.FLOAT else leaf
            for leaf, kind in zip(_leaves(arguments), self._kinds, strict=True)
        ]

    def pack(self, arguments: Iterable[Any]) -> np.ndarray:
        """Return the slots as int64s, with arrays as their addresses. The caller must keep the arrays alive."""
        slots = self.slots(arguments)
        return np.array([slot.ctypes.data if isinstance(slot, np.ndarray) else slot for slot in slots], np.int64)

    def run(self, jobs: int, *arguments: Any) -> None:
        """Run jobs 0 to `jobs` - 1 on the calling thread, with no scratch memory."""
        packed = self.pack(arguments)
        for job in range(jobs):
            self.entry(packed.ctypes.data, job, None)


kernel = Kernel  # the decorator
