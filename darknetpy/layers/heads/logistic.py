"""[logistic]: an independent probability for each input."""

import numpy as np

from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import HeadActivation
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.softmax import cross_entropy
from darknetpy.layers.heads.targets import Targets, dense_targets


@register("logistic")
class Logistic(Head):
    """The logistic function of each input, trained by binary cross-entropy."""

    def forward(self, context: Context) -> Tensor:
        channels = context.input.shape.c
        return context.graph.apply(
            HeadActivation((True,) * channels, (1.0,) * channels, (0.0,) * channels), context.input
        )

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        expected = dense_targets(targets, output).reshape(output.shape)
        return cross_entropy(expected, output) + cross_entropy(1 - expected, 1 - output), output - expected
