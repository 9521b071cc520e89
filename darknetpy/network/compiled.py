"""A trace with the program that runs it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from darknetpy.backends.base import LossProgram, OnLayer, Store
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Layer
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo import Yolo
from darknetpy.network.tracing import Trace


class Compiled:
    def __init__(self, trace: Trace, store: Store, layers: Sequence[Layer] = ()) -> None:
        """Give the net's `layers` to let the back end compute those of their losses that it can."""
        graph = trace.graph
        self.differentiable = graph.differentiable() if graph.training else set()
        offered = {
            y: layer
            for layer, y in zip(layers, trace.outputs, strict=False)
            if isinstance(layer, Yolo) and layer.has_loss_kernel and y in self.differentiable
        }
        graph.losses = {y: head.loss_settings(y, graph.input.shape[1:]) for y, head in offered.items()}
        self.trace, self.program, self.is_random = trace, store.compile(graph), graph.is_random
        self.own_losses = offered if isinstance(self.program, LossProgram) else {}

    def forward(self, x: np.ndarray, rng: np.random.Generator | None) -> None:
        seeds = rng.integers(2**32, size=len(x), dtype=np.uint32) if rng and self.is_random else None
        self.program.forward(x, seeds)

    def backward(
        self, gradients: Mapping[Tensor, np.ndarray], targets: Targets, on_layer: OnLayer | None
    ) -> list[float]:
        """Run the backward pass, and return the costs of `own_losses`. `gradients` has those of the other losses."""
        program = cast(LossProgram, self.program)
        for y, head in self.own_losses.items():
            program.set_truth(y, head.assigned_truth(y, targets, self.trace.graph.input.shape[1:]))
        if gradients or self.own_losses:
            self.program.backward(gradients, on_layer)
        return [program.cost(y) for y in self.own_losses]
