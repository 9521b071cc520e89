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
from darknetpy.graph.ops import Concat, Slice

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
    """The state of one lowering, with where each tensor and its gradient are stored.

    Channel slices and concatenations usually need no copy. A slice is a view of its input, and the inputs of a
    concatenation are views of its output, so their producers write straight into it. The tensor that holds the memory
    is called the owner.
    """

    plan: BasePlan

    def __init__(self, graph: Graph, seed_type: type[np.integer]) -> None:
        self.graph, self.pass_data = graph, PassData(np.zeros(graph.input.batch, seed_type))
        self.differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
        self._tape: list[tuple[int, Tensor, Callable[[V], None]]] = []
        self._inside: dict[Tensor, tuple[Tensor, int]] = {}  # a view's parent, and its first channel there
        self._values: dict[Tensor, V] = {}
        self._gradients: dict[Tensor, V] = {}
        self._written: dict[Tensor, np.ndarray] = {}  # which channels of a gradient have been written
        self._find_views()

    @abstractmethod
    def _allocate(self, owner: Tensor) -> V: ...

    @abstractmethod
    def _channels(self, x: V, start: int, count: int) -> V: ...

    @abstractmethod
    def _clear(self, x: V) -> None:
        """Plan setting x to zero."""

    def _can_view(self, part: Tensor, whole: Tensor, start: int) -> bool:
        return True

    def _find_views(self) -> None:
        for node in self.graph.nodes:
            if isinstance(op := node.op, Slice) and op.axis == 1:
                if self._can_view(node.output, node.inputs[0], op.start):
                    self._inside[node.output] = node.inputs[0], op.start
            elif op == Concat(axis=1):
                start = 0
                for part in node.inputs:
                    owner, _ = self._owner(part)
                    is_free = owner.shape == part.shape and owner is not node.output
                    if is_free and self._can_view(owner, node.output, start):
                        self._inside[owner] = node.output, start
                    start += part.shape.c

    def _owner(self, tensor: Tensor) -> tuple[Tensor, int]:
        start = 0
        while tensor in self._inside:
            tensor, offset = self._inside[tensor]
            start += offset
        return tensor, start

    def _view(self, views: dict[Tensor, V], tensor: Tensor) -> V:
        owner, start = self._owner(tensor)
        if owner not in views:
            views[owner] = self._allocate(owner)
        return self._channels(views[owner], start, tensor.shape.c)

    def value(self, tensor: Tensor) -> V:
        return self._view(self._values, tensor)

    def gradient(self, tensor: Tensor) -> V:
        """Return the tensor's gradient for reading. Any part that no step has written is zeroed first."""
        dx, written = self._view(self._gradients, tensor), self._written_channels(tensor)
        edges = np.flatnonzero(np.diff(written, prepend=True, append=True)).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            self._clear(self._channels(dx, start, end - start))
        written[:] = True
        return dx

    def gradient_target(self, tensor: Tensor) -> tuple[V, bool]:
        """Return the gradient for writing, and whether to add to it. The first writer overwrites, to save zeroing."""
        written = self._written_channels(tensor)
        if written.any():
            return self.gradient(tensor), True
        written[:] = True
        return self._view(self._gradients, tensor), False

    def _written_channels(self, tensor: Tensor) -> np.ndarray:
        owner, start = self._owner(tensor)
        return self._written.setdefault(owner, np.zeros(owner.shape.c, bool))[start : start + tensor.shape.c]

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
