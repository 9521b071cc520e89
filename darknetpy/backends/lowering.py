"""The part of lowering that the cpu and cuda back ends share.

Lowering turns a graph into a plan, a list of kernel launches that is replayed on every pass. Each operation has a
lowering function, which appends its forward steps to the plan and returns a function that will append its backward
steps. Those functions are called in reverse order once the whole forward pass is planned.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from darknetpy.graph.graph import Graph, Node, Op, Tensor

V = TypeVar("V")  # a back end's view of a tensor's memory
Lowering = Callable[..., Callable[[V], None]]  # (tensors, node, op, y, *inputs) -> backward(dy)


@dataclass
class PassData:
    """The arrays that a program and its steps hand to each other during a pass."""

    seeds: np.ndarray
    x: np.ndarray = field(init=False)  # set only by a back end that copies the input in a step
    output_gradients: Mapping[Tensor, np.ndarray] = field(default_factory=dict)
    input_gradient: np.ndarray | None = None


class BasePlan(Protocol):
    layer: int  # the cfg layer that new steps belong to


class BaseTensors(ABC, Generic[V]):
    """The state of one lowering. A back end's subclass decides where each tensor and its gradient are stored."""

    plan: BasePlan

    def __init__(self, graph: Graph, seed_type: type[np.integer]) -> None:
        self.graph, self.pass_data = graph, PassData(np.zeros(graph.input.batch, seed_type))
        self.differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
        self._tape: list[tuple[int, Tensor, Callable[[V], None]]] = []

    @abstractmethod
    def value(self, tensor: Tensor) -> V: ...

    @abstractmethod
    def gradient(self, tensor: Tensor) -> V:
        """Return the tensor's gradient for reading. Any part that no step has written is zeroed first."""

    @abstractmethod
    def gradient_target(self, tensor: Tensor) -> tuple[V, bool]:
        """Return the gradient for writing, and whether to add to it. The first writer overwrites, to save zeroing."""

    @abstractmethod
    def add_gradient(self, tensor: Tensor, a: V) -> None:
        """Plan adding `a` to the tensor's gradient, if it has one."""

    def add_gradients(self, parts: Iterable[tuple[Tensor, V]]) -> None:
        for tensor, gradient in parts:
            self.add_gradient(tensor, gradient)

    def lower_node(
        self, node: Node, table: Mapping[type[Op], Lowering[V]], fallback: Lowering[V]
    ) -> Callable[[V], None]:
        lowering = table.get(type(node.op), fallback)
        return lowering(self, node, node.op, self.value(node.output), *map(self.value, node.inputs))

    def record(self, output: Tensor, backward: Callable[[V], None]) -> None:
        """Remember how to backpropagate from `output`, whose forward steps have just been planned."""
        if output in self.differentiable:
            self._tape.append((self.plan.layer, output, backward))

    def plan_backward(self, load_dy: Callable[[Tensor], None], keep_dx: Callable[[V], None]) -> None:
        """Plan the backward pass. The arguments plan copying an output's gradient in, and the input's gradient out."""
        for tensor in dict.fromkeys(self.graph.outputs):
            if tensor in self.differentiable:
                load_dy(tensor)
        for layer, output, backward in reversed(self._tape):
            self.plan.layer = layer
            backward(self.gradient(output))
        if self.graph.input in self.differentiable:
            keep_dx(self.gradient(self.graph.input))
