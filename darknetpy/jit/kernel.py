"""The `kernel`, `inline` and `primitive` decorators. A kernel is a Numba function on raw pointers.

A kernel takes its job's index, then optionally `scratch`, its thread's scratch memory, then ints, floats, pointers and
named tuples of these. Its annotations are its signature. It runs without the GIL, must not allocate or raise, and
checks no bounds. It is compiled for the types of its `Values` pointers and the values of its `Fixed` integers, which
together are its variant. Every kernel compiles to the same C signature, `entry(arguments, job, scratch)`.

Numba is slow to import, so the decorators compile nothing, and `compiler` is imported only on a cache miss.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from llvmlite import binding

from darknetpy.jit.emit import LONG, VECTOR
from darknetpy.jit.kinds import ELEMENTS, Kind, hints_of, kind_of, kinds_in
from darknetpy.jit.native import address_of
from darknetpy.jit.tracing import Pointer, Value, builder, converted

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Variant = tuple[Kind | int, ...]
_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class Primitive(NamedTuple):
    function: Callable[..., Any]  # as kernels know it
    emit: Callable[..., Any]
    result: Kind
    arguments: tuple[Kind | None, ...]  # None accepts any type, without conversion


NEW_PRIMITIVES: list[Primitive] = []  # not yet registered with Numba


def _operand(value: Any, kind: Kind | None) -> Any:
    if kind is Kind.VALUES:
        return value
    return converted(value, VECTOR if kind is Kind.VECTOR else LONG) if kind in (Kind.VECTOR, Kind.LONG) else value.ir


def primitive(result: Kind, *arguments: Kind | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `function(builder, *IR values)` callable in kernels and routines, without the builder.

    An argument of the kind VALUES arrives as a `Pointer`, which knows its type.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(emit)
        def call(*values: Any) -> Any:
            value = emit(builder(), *(_operand(*pair) for pair in zip(values, arguments, strict=True)))
            return Pointer(value, ELEMENTS[result]) if result in ELEMENTS else Value(value)

        NEW_PRIMITIVES.append(Primitive(call, emit, result, arguments))
        return call

    return register


def traced(result: Kind, *arguments: Kind) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a traced function (`tracing.py`) callable in kernels too. Its pointers are of the kind VALUES."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def emit(b: Any, *values: Any) -> Any:
            value = function(*(each if isinstance(each, Pointer) else Value(each) for each in values))
            return None if value is None else value.ir

        NEW_PRIMITIVES.append(Primitive(function, emit, result, arguments))
        return function

    return register


class _InlineFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        """Compile the function on first use: Numba reads this attribute of any global whose type it does not know."""
        from darknetpy.jit.compiler import inlined

        self._dispatcher = inlined(self._function)  # its type holds it only weakly
        return self._dispatcher._numba_type_


def inline(function: FunctionT) -> FunctionT:
    """Make the function callable in kernels. A routine can call it too, if it branches only on the variant."""
    return cast(FunctionT, _InlineFunction(function))


@inline
def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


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
        self.takes_scratch = "scratch" in function.__annotations__

    @cached_property
    def _kinds(self) -> list[Kind]:
        hints = hints_of(self.function)[2 if self.takes_scratch else 1 :]
        return [kind for hint in hints for kind in kinds_in(hint)]

    def variant(self, slots: list[Any]) -> Variant:
        """A null pointer gets the type of the first real one, so that leaving out an argument makes no new variant."""
        pairs = [pair for pair in zip(slots, self._kinds, strict=True) if pair[1] in (Kind.VALUES, Kind.FIXED)]
        types = [kind_of(slot) if hasattr(slot, "dtype") else None for slot, _ in pairs]
        first = next(filter(None, types), Kind.FLOATS)
        return tuple(
            slot if kind is Kind.FIXED else own or first for (slot, kind), own in zip(pairs, types, strict=True)
        )

    @property
    def plain_variant(self) -> Variant:
        return self.variant([0] * len(self._kinds))

    # In Python 3.11, `cached_property` holds a lock while the kernel compiles, and a forked child would inherit it.
    @cache  # noqa: B019 (kernels live as long as their modules)
    def address(self, variant: Variant = ()) -> int:
        name = "_".join(
            [self.name, *(part.name[0].lower() if isinstance(part, Kind) else f"{part:x}" for part in variant)]
        )
        return address_of(name, Path(inspect.getfile(self.function)), lambda: self.module(variant))

    @cache  # noqa: B019
    def entry(self, variant: Variant = ()) -> Callable[..., None]:
        return _ENTRY_TYPE(self.address(variant))

    def module(self, variant: Variant = ()) -> binding.ModuleRef:
        from darknetpy.jit.compiler import kernel_module

        return kernel_module(self.function, self.slot_kinds(variant), self.takes_scratch)

    def slot_kinds(self, variant: Variant) -> list[Kind | int]:
        """Return each slot's kind in this variant, or its value if that is fixed."""
        parts = iter(variant)
        return [next(parts) if kind in (Kind.VALUES, Kind.FIXED) else kind for kind in self._kinds]

    def slots(self, arguments: Iterable[Any]) -> list[Any]:
        """Flatten the arguments into a list, with floats as their bit patterns. Pointers are left unchanged."""
        return [
            struct.unpack("I", struct.pack("f", leaf))[0] if kind is Kind.FLOAT else leaf
            for leaf, kind in zip(_leaves(arguments), self._kinds, strict=True)
        ]

    def pack(self, arguments: Iterable[Any]) -> tuple[Variant, np.ndarray]:
        """Return the slots as int64s, with arrays as their addresses. The caller must keep the arrays alive."""
        slots = self.slots(arguments)
        numbers = [slot.ctypes.data if isinstance(slot, np.ndarray) else slot for slot in slots]
        return self.variant(slots), np.array(numbers, np.int64)

    def run(self, jobs: int, *arguments: Any) -> None:
        """Run jobs 0 to `jobs` - 1 on the calling thread, with no scratch memory."""
        variant, packed = self.pack(arguments)
        for job in range(jobs):
            self.entry(variant)(packed.ctypes.data, job, None)


kernel = Kernel  # the decorator
