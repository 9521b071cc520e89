"""What layers hand to a back end: a list of operations on symbolic tensors. Nothing here owns memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import ClassVar, NamedTuple

import numpy as np

Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Shape(NamedTuple):
    """One image's share of a tensor."""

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
    """An array that lives in a Store. Layer, name and shape identify it across the graphs of one net."""

    layer: int
    name: str
    shape: tuple[int, ...]  # as in a .weights file
    init: Initializer = field(compare=False, repr=False)
    trainable: bool = field(default=True, compare=False)
    decay: float = field(default=0.0, compare=False)  # multiplies the weight decay
    lr_mult: float = field(default=1.0, compare=False)  # multiplies the learning rate

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Op:
    """An operation's settings. Each back end supplies its forward and backward arithmetic."""

    is_random: ClassVar[bool] = False  # it reads the images' seeds

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(inputs[0].batch, self.output_shape(*(x.shape for x in inputs)))

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return x

    def flops(self, x: Shape, y: Shape) -> int:
        """Twice the multiply-adds for one image, counting matrix products only."""
        return 0


@dataclass(frozen=True)
class Detach(Op):
    """The input unchanged; no gradient flows back."""


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    params: tuple[Param, ...]
    output: Tensor
    layer: int


@dataclass(eq=False)
class Graph:
    """One net at one batch and input size. Every node is run, in order."""

    input: Tensor
    training: bool = False
    input_gradient: bool = False
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # what can be read after a run, and given a gradient
    layer: int = 0  # the cfg layer that new nodes belong to

    def apply(self, op: Op, *inputs: Tensor, params: Sequence[Param] = ()) -> Tensor:
        output = op.output(inputs)
        self.nodes.append(Node(op, inputs, tuple(params), output, self.layer))
        return output

    def params(self) -> list[Param]:
        return list(dict.fromkeys(param for node in self.nodes for param in node.params))

    def readers(self) -> Counter[Tensor]:
        """How often each tensor is read, by a node or as an output."""
        return Counter([*self.outputs, *(tensor for node in self.nodes for tensor in node.inputs)])

    @property
    def is_random(self) -> bool:
        return any(node.op.is_random for node in self.nodes)

    def differentiable(self) -> set[Tensor]:
        """The tensors that get a gradient: those on a path from something trainable to an output."""
        downstream = {self.input} if self.input_gradient else set()
        for node in self.nodes:
            learns = any(param.trainable for param in node.params) or not downstream.isdisjoint(node.inputs)
            if learns and not isinstance(node.op, Detach):
                downstream.add(node.output)
        wanted = downstream.intersection(self.outputs)
        for node in reversed(self.nodes):
            if node.output in wanted:
                wanted.update(downstream.intersection(node.inputs))
        return wanted
