"""The graph that layers build and back ends run: a list of operations on symbolic tensors, which own no memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from darknetpy.graph.losses import YoloSettings

Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
F = TypeVar("F", bound=Callable[..., Any])

FLOAT32, MIXED = PRECISIONS = "float32", "mixed"  # MIXED lets a back end multiply in 16 bits where that is faster


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Shape(NamedTuple):
    """The shape of a tensor without its batch axis."""

    c: int
    h: int
    w: int

    @property
    def size(self) -> int:
        return self.c * self.h * self.w

    def __str__(self) -> str:
        return f"{self.w}x{self.h}x{self.c}"


@dataclass(frozen=True, eq=False)
class Tensor:
    batch: int
    shape: Shape

    @property
    def nchw(self) -> tuple[int, int, int, int]:
        return self.batch, *self.shape


@dataclass(frozen=True)
class Param:
    """A parameter array in a Store. Its layer, name and shape identify it across all graphs of one net."""

    layer: int
    name: str
    shape: tuple[int, ...]  # as in a .weights file
    init: Initializer = field(compare=False, repr=False)
    trainable: bool = field(default=True, compare=False)
    decay: float = field(default=0.0, compare=False)  # multiplies the weight decay
    lr_mult: float = field(default=1.0, compare=False)  # multiplies the learning rate
    uses_muon: bool = field(default=False, compare=False)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def row_size(self) -> int:
        return prod(self.shape[1:])

    def as_rows(self, array: np.ndarray, rows: range | None) -> tuple[int, np.ndarray]:
        """Return where these rows (or all) start among the values, and the array in their shape.

        A store copies the array to a raw address, so it must fit exactly.
        """
        first, count = (0, self.shape[0]) if rows is None else (rows.start, len(rows))
        if not 0 <= first <= self.shape[0] - count:
            raise ValueError(f"{self.name} has {self.shape[0]} rows, so {count} do not fit from row {first} on")
        return first * self.row_size, np.reshape(array, (count, *self.shape[1:]))


@dataclass(frozen=True)
class Op:
    """An operation holds only settings. Each back end implements its forward and backward pass."""

    is_random: ClassVar[bool] = False  # whether the operation reads the per-image seeds

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(inputs[0].batch, self.output_shape(inputs[0].shape))

    def output_shape(self, x: Shape) -> Shape:
        return x

    def flops(self, x: Shape, y: Shape) -> int:
        """Return twice the number of multiply-adds for one image, counting only matrix multiplications."""
        return 0


@dataclass(frozen=True)
class ShapedOp(Op):
    """An operation whose output shape is one of its settings."""

    shape: Shape

    def output_shape(self, x: Shape) -> Shape:
        return self.shape


class Registry(dict[type[Op], F]):
    """The function that implements each type of operation, in a back end or an exporter."""

    def register(self, *op_types: type[Op]) -> Callable[[F], F]:
        def decorator(function: F) -> F:
            self.update(dict.fromkeys(op_types, function))
            return function

        return decorator


@dataclass(frozen=True)
class Detach(Op):
    """Pass the input through, and stop its gradient."""


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    params: tuple[Param, ...]
    output: Tensor
    layer: int


@dataclass(eq=False)
class Graph:
    """A net traced at one batch size and input size. Every node runs, in list order."""

    input: Tensor
    training: bool = False
    input_gradient: bool = False
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # these can be read, and given gradients
    layer: int = 0  # the cfg layer that new nodes belong to
    precision: str = FLOAT32
    losses: dict[Tensor, YoloSettings] = field(default_factory=dict)  # of outputs, for a `LossProgram` to compute

    def apply(self, op: Op, *inputs: Tensor, params: Sequence[Param] = ()) -> Tensor:
        output = op.output(inputs)
        self.nodes.append(Node(op, inputs, tuple(params), output, self.layer))
        return output

    def params(self) -> list[Param]:
        return list(dict.fromkeys(param for node in self.nodes for param in node.params))

    def readers(self) -> Counter[Tensor]:
        """Count how often each tensor is read, by a node or as a graph output."""
        return Counter([*self.outputs, *(tensor for node in self.nodes for tensor in node.inputs)])

    @property
    def is_random(self) -> bool:
        return any(node.op.is_random for node in self.nodes)

    def differentiable(self) -> set[Tensor]:
        """Return the tensors that need a gradient: those on a path from something trainable to an output."""
        downstream = {self.input} if self.input_gradient else set()
        for node in self.nodes:
            needs_gradient = any(param.trainable for param in node.params) or not downstream.isdisjoint(node.inputs)
            if needs_gradient and not isinstance(node.op, Detach):
                downstream.add(node.output)
        wanted = downstream.intersection(self.outputs)
        for node in reversed(self.nodes):
            if node.output in wanted:
                wanted.update(downstream.intersection(node.inputs))
        return wanted
