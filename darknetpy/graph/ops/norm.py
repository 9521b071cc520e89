"""Normalisation, and softmax as a hidden layer."""

from dataclasses import dataclass
from typing import Literal

from darknetpy.graph.graph import Op


@dataclass(frozen=True)
class BatchNorm(Op):
    """scales * (x - mean) / (sqrt(variance + inner_epsilon) + outer_epsilon) + biases, per channel.

    Parameters: scales, biases, rolling mean, rolling variance. A training graph uses the batch's own mean and
    variance (divisor max(N - 1, 1)), moves the rolling pair toward them by `momentum`, and gives the exact gradient.
    With a rate of 0 it is frozen, and uses the rolling pair in training too.
    """

    inner_epsilon: float = 1e-5
    outer_epsilon: float = 0.0
    momentum: float = 0.01

    @property
    def is_frozen(self) -> bool:
        return self.momentum == 0


@dataclass(frozen=True)
class ResponseNorm(Op):
    """x * (kappa + alpha * s) ** -beta, where s sums the squares of nearby channels less that of channel size // 2."""

    size: int
    alpha: float
    beta: float
    kappa: float


@dataclass(frozen=True)
class L2Norm(Op):
    """Divides by the length across the channels."""


@dataclass(frozen=True)
class NormalizeChannels(Op):
    """f(x) / (1e-4 + the sum of f(x) across the channels)."""

    function: Literal["relu", "exp", "exp_less_max"]


@dataclass(frozen=True)
class AxisSoftmax(Op):
    """Softmax along one axis of NCHW, with its exact gradient."""

    axis: int


@dataclass(frozen=True)
class LocalResponse(Op):
    """x * (k + alpha * m) ** -beta, where m is the mean square in a centred, zero-padded window of odd size.

    The window runs across the channels, or is a square `within` one.
    """

    size: int
    alpha: float
    beta: float
    k: float
    within: bool
