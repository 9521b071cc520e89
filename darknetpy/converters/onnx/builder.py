"""Build an ONNX graph by writing expressions on symbolic values."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darknetpy.extras import needing
from darknetpy.graph.graph import Shape

with needing("onnx", "exporting to ONNX"):
    from onnx import ModelProto, TensorProto, helper, numpy_helper

    from darknetpy.zoo.onnx.core import CORE_SCOPE, rename

OPSET = 13  # old enough for most runtimes, and the first whose Softmax takes any axis
IR_VERSION = 7
BATCH = "batch"
FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE
INTEGER, BYTE, BOOL = TensorProto.INT64, TensorProto.UINT8, TensorProto.BOOL

Sides = Sequence[int | str]  # A side that may vary has a name.


class Builder:
    def __init__(self, takes_smaller_inputs: bool = False) -> None:
        self.takes_smaller_inputs = takes_smaller_inputs
        graph, opsets = helper.make_graph([], "net", [], []), [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        self.scope = ""  # prefixes each new name, so that a viewer shows the cfg's layers
        self._numbers = count()
        self._constants: dict[object, str] = {}

    def input(self, name: str, shape: Sides, kind: int = FLOAT) -> "Value":
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def output(self, name: str, value: "Value", shape: Sides, kind: int = FLOAT) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [value.name], [name], f"{self.scope}/{name}"))
        self.model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def include(self, core: ModelProto, x: "Value") -> list["Value"]:
        """Run another graph on `x`, and return its outputs."""
        graph = self.model.graph
        inner = {each.name: CORE_SCOPE + each.name for each in (*core.graph.input, *core.graph.output)}
        graph.node.append(helper.make_node("Identity", [x.name], [inner[core.graph.input[0].name]], self._name("net")))
        graph.node.extend(core.graph.node)
        rename(graph.node[-len(core.graph.node) :], inner)
        graph.initializer.extend(core.graph.initializer)
        return [Value(self, inner[each.name]) for each in core.graph.output]

    def consume(self, indices: "Value", step: Callable[["Value"], tuple["Value", "Value"]]) -> "Value":
        """Loop until no index is left. `step` returns those that are left, and one to collect."""
        nodes, zero = self.model.graph.node, self.constant(0, np.int64)
        has_any, first = indices.op("Size").op("Greater", zero), len(nodes)
        number, condition, given = (Value(self, self._name("loop")) for _ in range(3))
        left, taken = step(given)
        goes_on, describe = left.op("Size").op("Greater", zero), helper.make_tensor_value_info
        inputs = (
            describe(number.name, INTEGER, []),
            describe(condition.name, BOOL, []),
            describe(given.name, INTEGER, [None]),
        )
        outputs = (
            describe(goes_on.name, BOOL, []),
            describe(left.name, INTEGER, [None]),
            describe(taken.name, INTEGER, [1]),
        )
        body = helper.make_graph(nodes[first:], self._name("body"), inputs, outputs)
        del nodes[first:]
        name = self._name("Loop")
        nodes.append(
            helper.make_node("Loop", ["", has_any.name, indices.name], [f"{name}_left", name], name, body=body)
        )
        return Value(self, name).reshape()

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> "Value":
        """Equal arrays are stored once, since an overview uses all the weights again."""
        array: Any = np.asarray(values, dtype, order="C")
        if (key := (dtype, array.shape, hashlib.sha256(array).digest())) not in self._constants:
            self._constants[key] = self._name("constant")
            self.model.graph.initializer.append(numpy_helper.from_array(array, self._constants[key]))
        return Value(self, self._constants[key])

    def node(self, kind: str, *inputs: "Operand | None", **attributes: Any) -> "Value":
        """Add a node. Numbers and arrays become float constants, and None omits an optional input."""
        names = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        name = self._name(kind)
        self.model.graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return Value(self, name)

    def order(self, values: "Value") -> "Value":
        """Return the indices that sort a vector, from the largest value down."""
        name, inputs = self._name("TopK"), [values.name, values.op("Shape").name]
        self.model.graph.node.append(helper.make_node("TopK", inputs, [f"{name}_values", name], name))
        return Value(self, name)

    def _name(self, kind: str) -> str:
        return f"{self.scope}/{kind}_{next(self._numbers)}"


@dataclass(frozen=True)
class Value:
    """A tensor in the ONNX graph. Adding 0, multiplying by 1 and empty padding add no node."""

    builder: Builder
    name: str

    def op(self, kind: str, *others: "Operand | None", **attributes: Any) -> "Value":
        return self.builder.node(kind, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self if _is_all(other, 0) else self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self if _is_all(other, 1) else self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self if _is_all(other, 1) else self.op("Div", other)

    def integers(self, *values: int) -> "Value":
        return self.builder.constant(values, np.int64)

    def above(self, limit: float) -> "Value":
        """Return 1 where the value is greater than `limit`, and 0 elsewhere."""
        return self.op("Greater", limit).cast(FLOAT)

    def cast(self, kind: int) -> "Value":
        return self.op("Cast", to=kind)

    def reshape(self, *shape: "int | Value") -> "Value":
        """Reshape to (-1, *shape), which keeps the batch size dynamic."""
        if len(known := [side for side in shape if not isinstance(side, Value)]) == len(shape):
            return self.op("Reshape", self.integers(-1, *known))
        sides = [side if isinstance(side, Value) else self.integers(side) for side in (-1, *shape)]
        return self.op("Reshape", concatenate(sides, axis=0))

    def lengths(self, start: int, stop: int) -> "Value":
        return self.op("Shape").slice(0, start, stop)

    def pixels(self, shape: Shape, times: int = 1, parts: int = 1) -> "int | Value":
        """Return height * width * times // parts of this NCHW tensor, whose `shape` is that at the full input size."""
        if not self.builder.takes_smaller_inputs:
            return shape.h * shape.w * times // parts
        return self.lengths(2, 4).op("ReduceProd") * self.integers(times) / self.integers(parts)

    def item(self, index: int) -> "Value":
        return self.slice(0, index, index + 1)

    def at(self, indices: "Value") -> "Value":
        return self.op("Gather", indices)

    def where(self) -> "Value":
        """Return the indices at which this vector is true."""
        return self.op("NonZero").reshape()

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def sum(self, axis: int) -> "Value":
        return self.op("ReduceSum", self.integers(axis), keepdims=1)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> "Value":
        return self.op("Slice", *map(self.integers, (start, stop, axis, step)))

    def take(self, axis: int, indices: np.ndarray, length: int) -> "Value":
        """Select `indices` along an axis of the given length, with a Slice or no node if they are consecutive."""
        if (np.diff(indices) != 1).any():
            return self.op("Gather", self.builder.constant(indices, np.int64), axis=axis)
        return self if len(indices) == length else self.slice(axis, indices[0], indices[-1] + 1)

    def pad(self, before: Sequence[int], after: Sequence[int]) -> "Value":
        """Pad with zeros. `before` and `after` hold a count for each axis."""
        return self.op("Pad", self.integers(*before, *after)) if any((*before, *after)) else self


Operand = Value | np.ndarray | float


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def per_channel(values: ArrayLike) -> np.ndarray:
    return np.reshape(values, (1, -1, 1, 1))


def _is_all(operand: Operand, number: float) -> bool:
    return not isinstance(operand, Value) and bool(np.all(operand == number))
