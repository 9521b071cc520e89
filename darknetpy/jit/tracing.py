"""Symbolic values and control flow, with which plain Python code emits LLVM IR as it runs.

Python's own `for` and `if` take effect while the code is traced, so they unroll and specialise it. `loop` and `when`
emit loops and branches that run later.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

import darknetpy.jit.emit as emit
from darknetpy.jit.emit import FLOAT, INT, LONG, POINTER, VECTOR

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = _builder.get


@contextmanager
def tracing_into(b: ir.IRBuilder) -> Iterator[None]:
    token = _builder.set(b)
    try:
        yield
    finally:
        _builder.reset(token)


def converted(x: Any, wanted: ir.Type) -> Any:
    """Return a Value or a Python number as IR of this type. An integer widens to a float, and that to a vector."""
    if not isinstance(x, Value):
        return wanted(x if isinstance(wanted, ir.IntType) else float(x))
    if x.ir.type == wanted:
        return x.ir
    return emit.splat(builder(), converted(x, FLOAT)) if wanted == VECTOR else builder().sitofp(x.ir, wanted)


def _widest_type(*operands: Any) -> ir.Type:
    types = [x.ir.type if isinstance(x, Value) else LONG if isinstance(x, int) else FLOAT for x in operands]
    return next(each for each in (VECTOR, FLOAT, LONG) if each in types)


def _arithmetic(on_integers: str, on_floats: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def operator(self: Any, other: Any) -> Any:
        kind = _widest_type(self, other)
        operands = [converted(x, kind) for x in ((other, self) if reflected else (self, other))]
        if kind == LONG:
            return Value(getattr(builder(), on_integers)(*operands))
        return Value(getattr(builder(), on_floats)(*operands, flags=["contract"]))

    return operator


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def operator(self: Any, other: Any) -> Any:
        kind = _widest_type(self, other)
        compare = builder().icmp_signed if kind == LONG else builder().fcmp_ordered
        return Value(compare(symbol, converted(self, kind), converted(other, kind)))

    return operator


class Value:
    """An integer, a float, a vector, or the result of comparing these. Integers that are divided are not negative."""

    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic with a Value to it

    def __init__(self, value: Any) -> None:
        self.ir = value

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__ = _arithmetic("udiv", ""), _arithmetic("urem", "")
    __lt__, __gt__, __le__, __ge__ = map(_comparison, ("<", ">", "<=", ">="))

    def equals(self, other: Any) -> "Value":
        return _comparison("==")(self, other)

    def __or__(self, other: "Value") -> "Value":
        return Value(builder().or_(self.ir, other.ir))

    def __and__(self, other: "Value") -> "Value":
        return Value(builder().and_(self.ir, other.ir))

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until the code runs; use `when`")


class Pointer:
    """An address, with the type of the elements that it counts in."""

    def __init__(self, value: Any, element: ir.Type) -> None:
        self.ir, self.element = emit.retyped(value, POINTER), element

    def __add__(self, count: Any) -> "Pointer":
        return Pointer(emit.advanced(builder(), self.ir, converted(count, LONG), self.element), self.element)

    def __getitem__(self, index: Any) -> Value:
        value = builder().load((self + index).ir, align=2, typ=self.element)
        return Value(builder().sext(value, LONG) if self.element == INT else value)

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(converted(value, self.element), (self + index).ir)

    def to(self, element: ir.Type) -> "Pointer":
        return Pointer(self.ir, element)

    def pinned(self, each_time: bool = False) -> "Pointer":
        """Hide the pointer from the optimizer, which would precompute and spill each address derived from it.

        With `each_time`, nothing that is read through it moves out of the loop.
        """
        return Pointer(emit.in_register(builder(), self.ir, each_time), self.element)


class Variable:
    """A Value that loops and branches can change."""

    def __init__(self, value: Value | int) -> None:
        first = value.ir if isinstance(value, Value) else LONG(value)
        self._slot, self._type = emit.variable(builder(), first), first.type

    @property
    def value(self) -> Any:
        return Value(builder().load(self._slot))

    @value.setter
    def value(self, value: Any) -> None:
        builder().store(converted(value, self._type), self._slot)


def on_stack(element: ir.Type, count: int) -> Pointer:
    with builder().goto_entry_block():
        memory = builder().alloca(element, count)
    memory.align = 64
    return Pointer(memory, element)


def choose(condition: Value, x: Any, y: Any) -> Value:
    kind = _widest_type(x, y)
    return Value(builder().select(condition.ir, converted(x, kind), converted(y, kind)))


def smaller(x: Any, y: Any) -> Any:
    return choose(x < y, x, y)


def larger(x: Any, y: Any) -> Any:
    return choose(x > y, x, y)


def when(condition: Value, likely: bool | None = None) -> AbstractContextManager[Any]:
    return builder().if_then(condition.ir, likely)


def branches(condition: Value) -> Iterator[bool]:
    """Yield True in the branch where the condition holds, and then False in the other."""
    with builder().if_else(condition.ir) as blocks:
        for block, holds in zip(blocks, (True, False), strict=True):
            with block:
                yield holds


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
    """Emit a loop over range(start, stop, step). The body is traced once, and may set a step that is a Variable."""
    b, index = builder(), Variable(start)
    test, body, end = (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    current = index.value
    b.cbranch((current < stop).ir, body, end)
    b.position_at_end(body)
    yield current
    index.value = current + (step.value if isinstance(step, Variable) else step)
    b.branch(test)
    b.position_at_end(end)
