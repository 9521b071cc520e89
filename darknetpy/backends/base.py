"""What every back end provides. Arrays cross this boundary as NCHW, or in the layout of a .weights file."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from darknetpy.backends.updates import Arena, Update
from darknetpy.graph.graph import Graph, Param, Tensor

OnLayer = Callable[[int], None]  # is told of a layer, after which every layer's gradients are complete


class Program(Protocol):
    """A graph made ready to run. It reads the store's current values."""

    def forward(self, x: np.ndarray, seeds: np.ndarray | None = None) -> None:
        """`x` is NCHW and stays unchanged until `backward`; `seeds` holds a uint32 per image for random ops."""

    def output(self, tensor: Tensor) -> np.ndarray:
        """One of the graph's outputs: an NCHW view with any strides, valid until the next pass."""

    def copy_output(self, tensor: Tensor) -> np.ndarray:
        """The same as a new C-ordered array."""

    def backward(self, gradients: Mapping[Tensor, np.ndarray], on_layer: OnLayer | None = None) -> None:
        """Add to the store's gradients, given dL/dy of some outputs (the others' is 0). Once per `forward`."""

    def input_gradient(self) -> np.ndarray:
        """dL/dx after `backward`, if the graph asked for it."""


class Store(Protocol):
    """A net's parameters and solver history, each a flat arena that starts at zero."""

    spans: dict[Param, slice]  # of the arenas
    layout: str  # stores of one net that name the same layout order their arenas alike

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        """A copy, of `param.shape`."""

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values") -> None: ...

    def compile(self, graph: Graph) -> Program:
        """Any graph over these parameters. Programs of one store may share memory: finish a pass before the next."""

    def update(self, rule: Update) -> None:
        """Step the trainable parameters, each with its own `rate` and `decay`, and zero the gradients."""

    def map_gradients(self, span: slice) -> np.ndarray:
        """Part of the arena, to be changed in place."""

    def unmap_gradients(self) -> None:
        """From now on, the changes to all that was lent count."""

    def gradient_norm(self) -> float:
        """The length of all the gradients, taken as one vector."""

    def lerp(self, target: Arena, source: Arena, share: float) -> None:
        """target <- (1 - share) * target + share * source, over all parameters. Equal values keep their bits."""

    def is_finite(self) -> bool:
        """Whether every value is finite."""
