"""[logistic]: an independent probability for each input."""

from dataclasses import dataclass

import numpy as np

from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import HeadActivation
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.softmax import cross_entropy
from darknetpy.layers.heads.targets import Targets, dense_targets


@register("logistic")
@dataclass(frozen=True, kw_only=True)
class Logistic(Head):
    """The logistic function of each input, trained by binary cross-entropy."""

    def forward(self, context: Context) -> Tensor:
        channels = context.input.shape.c
        return context.graph.apply(
            HeadActivation((True,) * channels, (1.0,) * channels, (0.0,) * channels), context.input
        )

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        targets = dense_targets(truths, output).reshape(output.shape)
        return cross_entropy(targets, output) + cross_entropy(1 - targets, 1 - output), output - targets
