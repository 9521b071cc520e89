"""Normalisation, and softmax as a hidden layer."""

from dataclasses import dataclass
from typing import Literal

from darknetpy.graph.graph import Op


@dataclass(frozen=True)
class BatchNorm(Op):
    """Compute scales * (x - mean) / (sqrt(variance + inner_epsilon) + outer_epsilon) + biases, per channel.

    Parameters: scales, biases, rolling mean, rolling variance. Training uses the batch's mean and variance (divisor
    max(N - 1, 1)), moves the rolling statistics toward them by `momentum`, and computes the exact gradient.
    With a momentum of 0 the operation is frozen: it uses the rolling statistics in training too.
    """

    inner_epsilon: float = 1e-5
    outer_epsilon: float = 0.0
    momentum: float = 0.01

    @property
    def is_frozen(self) -> bool:
        return self.momentum == 0


@dataclass(frozen=True)
class ResponseNorm(Op):
    """Darknet's LRN: x * (kappa + alpha * s) ** -beta. s sums nearby channels' squares, minus channel size // 2's."""

    size: int
    alpha: float
    beta: float
    kappa: float


@dataclass(frozen=True)
class L2Norm(Op):
    """Divide each pixel by its L2 norm across the channels."""


@dataclass(frozen=True)
class NormalizeChannels(Op):
    """Compute f(x) / (1e-4 + the sum of f(x) across the channels)."""

    function: Literal["relu", "exp", "exp_less_max"]


@dataclass(frozen=True)
class AxisSoftmax(Op):
    """Softmax along one axis of NCHW, with its exact gradient."""

    axis: int


@dataclass(frozen=True)
class LocalResponse(Op):
    """Caffe's LRN: x * (k + alpha * m) ** -beta, where m is the mean square in a centred, zero-padded window.

    The window's size is odd. It runs across the channels or, with `within`, is a square inside one channel.
    """

    size: int
    alpha: float
    beta: float
    k: float
    within: bool
