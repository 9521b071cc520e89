"""[cost]: a distance between the previous layer and a target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.targets import Targets, dense_targets
from darknetpy.layers.options import option

NO_TARGET = -1234
EXACT_TYPES = ("mse", "euclidean", "cross_entropy", "cross_entropy_multiclass")  # the gradient is the derivative
MIN_PROBABILITY = 1e-12


@register("cost")
@dataclass(frozen=True, kw_only=True)
class Cost(Head):
    """Trains the previous layer toward a target, and hands it on unchanged. After `[softmax]`, both losses add."""

    refused_in_training: ClassVar[Mapping[str, float | None]] = {"noobj": 1, "ratio": 0, "thresh": 0}

    type: str = option(
        "sse",
        "Squared error, the same without targets of -1234, smooth L1, or absolute error. Our own: mean squared error,"
        " half the squared error, and the cross-entropy of separate probabilities or of ones that sum to 1",
        choices=("sse", "masked", "smooth", "l1", *EXACT_TYPES),
    )
    scale: float = option(1.0, "Multiplies the gradient")
    off_target: float = option(0.0, "The target of a wrong class; our own key")
    on_target: float = option(1.0, "The target of the right class; our own key")

    def forward(self, context: Context) -> Tensor:
        if self.type in EXACT_TYPES and context.index and context.layers[context.index - 1].kind == "softmax":
            raise context.error(
                "type", f"type={self.type} needs a gradient that [softmax] skips; use activation=softmax in its place"
            )
        return context.input

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        targets = dense_targets(truths, output).reshape(output.shape)
        ignored = targets == NO_TARGET if self.type == "masked" else None
        if (self.off_target, self.on_target) != (0, 1):
            targets = self.off_target + (self.on_target - self.off_target) * targets
        error = output - targets
        if ignored is not None:
            error[ignored] = 0
        if self.type == "mse":
            share = len(error) / error.size
            return share * float(np.vdot(error, error)), error * (2 * share * self.scale)
        if self.type == "euclidean":
            costs, slope = error**2 / 2, error
        elif self.type == "cross_entropy_multiclass":
            costs, slope = _surprise(targets, output)
        elif self.type == "cross_entropy":
            (costs, slope), (other_costs, other_slope) = _surprise(targets, output), _surprise(1 - targets, 1 - output)
            costs, slope = costs + other_costs, slope - other_slope
        elif self.type == "l1":
            costs, slope = abs(error), np.sign(error)
        elif self.type == "smooth":
            costs, slope = np.where(abs(error) < 1, error**2, 2 * abs(error) - 1), error.clip(-1, 1)
        else:
            costs, slope = error**2, error
        return float(costs.sum(dtype=np.float64)), self.scale * slope


def _surprise(targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.maximum(probabilities, MIN_PROBABILITY)
    return -targets * np.log(probabilities), -targets / probabilities
