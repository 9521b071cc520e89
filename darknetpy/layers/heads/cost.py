"""[cost]: a loss between the previous layer's output and a target."""

import numpy as np

from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.targets import Targets, dense_targets
from darknetpy.layers.options import option

NO_TARGET = -1234
EXACT_TYPES = ("mse", "euclidean", "cross_entropy", "cross_entropy_multiclass")  # these have exact gradients
MIN_PROBABILITY = 1e-12


@register("cost")
class Cost(Head):
    """Trains the previous layer toward a target, and passes it on unchanged. After `[softmax]`, both losses apply."""

    refused_in_training = {"noobj": 1, "ratio": 0, "thresh": 0}

    type: str = option(
        "sse",
        "sse is squared error, masked is sse without targets of -1234, and smooth is smooth L1. Our own types are mse,"
        " euclidean (half of sse), cross_entropy (binary) and cross_entropy_multiclass",
        choices=("sse", "masked", "smooth", "l1", *EXACT_TYPES),
    )
    scale: float = option(1.0, "Multiplies the gradient")
    off_target: float = option(0.0, "The target of a wrong class; our own key")
    on_target: float = option(1.0, "The target of the right class; our own key")

    def forward(self, context: Context) -> Tensor:
        if self.type in EXACT_TYPES and context.index and context.layers[context.index - 1].kind == "softmax":
            raise context.error(
                "type", f"type={self.type} needs the exact gradient, which [softmax] skips; use activation=softmax"
            )
        return context.input

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        expected = dense_targets(targets, output).reshape(output.shape)
        ignored = expected == NO_TARGET if self.type == "masked" else None
        if (self.off_target, self.on_target) != (0, 1):
            expected = self.off_target + (self.on_target - self.off_target) * expected
        error = output - expected
        if ignored is not None:
            error[ignored] = 0
        if self.type == "mse":
            per_output = len(error) / error.size
            return per_output * float(np.vdot(error, error)), error * (2 * per_output * self.scale)
        if self.type == "euclidean":
            costs, grad = error**2 / 2, error
        elif self.type == "cross_entropy_multiclass":
            costs, grad = _cross_entropy(expected, output)
        elif self.type == "cross_entropy":
            costs, grad = _cross_entropy(expected, output)
            other_costs, other_grad = _cross_entropy(1 - expected, 1 - output)
            costs, grad = costs + other_costs, grad - other_grad
        elif self.type == "l1":
            costs, grad = abs(error), np.sign(error)
        elif self.type == "smooth":
            costs, grad = np.where(abs(error) < 1, error**2, 2 * abs(error) - 1), error.clip(-1, 1)
        else:
            costs, grad = error**2, error
        return float(costs.sum(dtype=np.float64)), self.scale * grad


def _cross_entropy(targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.maximum(probabilities, MIN_PROBABILITY)
    return -targets * np.log(probabilities), -targets / probabilities
