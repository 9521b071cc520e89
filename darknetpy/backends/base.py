"""The interface of a back end. Tensors cross it as NCHW arrays, and parameters in the layout of a .weights file."""

from collections.abc import Callable, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from darknetpy.backends.updates import Arena, Update
from darknetpy.graph.graph import Graph, Param, Tensor
from darknetpy.graph.losses import YoloTruth

OnLayer = Callable[[int], None]  # called with a layer's index once all later layers' gradients are complete


class Program(Protocol):
    """A compiled graph. Each pass reads the store's current parameter values."""

    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        """Run the graph. `x` must not change until `backward`. `seeds` holds a uint32 per image, for random ops."""

    def output(self, tensor: Tensor) -> np.ndarray:
        """Return one of the graph's outputs as an NCHW view with any strides, valid until the next pass."""

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        """Return one of the graph's outputs as a new C-ordered array."""

    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        """Add to the store's gradients, given dL/dy of some outputs (0 for the rest). Call it once per `forward`."""

    def input_gradient(self) -> np.ndarray:
        """Return dL/dx after `backward`, if the graph asked for it."""


@runtime_checkable
class LossProgram(Protocol):
    """A program that computes `Graph.losses` in its backward pass. Those outputs cannot be read or given gradients."""

    def set_truth(self, tensor: Tensor, truth: YoloTruth) -> None:
        """Give the targets of one output, for the next `backward`."""

    def cost(self, tensor: Tensor) -> float:
        """Return the cost of one output, after `backward`."""


class Store(Protocol):
    """A net's parameters, gradients and optimizer state. Each is held in an arena, a flat array that starts at zero."""

    spans: dict[Param, slice]  # where each parameter lies in an arena
    layout: str  # two stores of one net with equal layouts order their arenas the same way

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        """Return a copy of the parameter, with shape `param.shape`."""

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values", rows: range | None = None) -> None:
        """Set the parameter, or only these consecutive rows of it. `array` must have exactly that many values."""

    def compile(self, graph: Graph) -> Program:
        """Compile a graph over these parameters. Programs may share memory, so finish one pass before the next."""

    def update(self, rule: Update) -> None:
        """Take an optimizer step, applying each parameter's `lr_mult` and `decay`, and zero the gradients."""

    def map_gradients(self, span: slice) -> np.ndarray:
        """Return part of the gradient arena as a host array, which the caller may change in place."""

    def unmap_gradients(self) -> None:
        """Write the changes to all mapped gradients back to the store."""

    def gradient_norm(self) -> float:
        """Return the L2 norm of all gradients, taken as one vector."""

    def lerp(self, target: Arena, source: Arena, weight: float) -> None:
        """Set target to (1 - weight) * target + weight * source. Where the two are equal, the result is exact."""

    def is_finite(self) -> bool:
        """Return whether every parameter value is finite."""
