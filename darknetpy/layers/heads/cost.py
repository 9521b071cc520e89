"""[cost]: a distance between the previous layer and a target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from darknetpy.backends.graph import Tensor
from darknetpy.layers.base import Context, option, register
from darknetpy.layers.heads.base import Head, LossContext, Truths
from darknetpy.layers.heads.truths import dense_targets

NO_TARGET = -1234


@register("cost")
@dataclass(frozen=True, kw_only=True)
class Cost(Head):
    """Trains the previous layer toward a target, and hands it on unchanged. After `[softmax]`, both losses add."""

    refused_in_training: ClassVar[Mapping[str, float | None]] = {"noobj": 1, "ratio": 0, "thresh": 0}

    type: str = option(
        "sse",
        "Squared error, the same without targets of -1234, smooth L1, or absolute error",
        choices=("sse", "masked", "smooth", "L1"),
    )
    scale: float = option(1.0, "Multiplies the gradient")

    def forward(self, context: Context) -> Tensor:
        return context.input

    def _loss(self, output: np.ndarray, truths: Truths, context: LossContext) -> tuple[float, np.ndarray]:
        targets = dense_targets(truths, output).reshape(output.shape)
        error = output - targets
        if self.type == "masked":
            error[targets == NO_TARGET] = 0
        if self.type == "L1":
            costs, slope = abs(error), np.sign(error)
        elif self.type == "smooth":
            costs, slope = np.where(abs(error) < 1, error**2, 2 * abs(error) - 1), error.clip(-1, 1)
        else:
            costs, slope = error**2, error
        return float(costs.sum(dtype=np.float64)), self.scale * slope
