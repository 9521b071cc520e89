"""Rules for normalizing over the batch or across the channels."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.activations import softmax
from darknetpy.backends.reference.arithmetic import normalize_sum
from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.ops import (
    AxisSoftmax,
    BatchNorm,
    L2Norm,
    LocalResponse,
    NormalizeChannels,
    ResponseNorm,
    Scale,
)


def _per_channel_sum(x: np.ndarray) -> np.ndarray:
    return x.sum((0, 2, 3), dtype=np.float64).astype(x.dtype)[:, None, None]


@rule(BatchNorm)
def batch_norm(op: BatchNorm, call: Call) -> Result:
    x = call.inputs[0]
    scales, biases, mean, variance = (param[:, None, None] for param in call.params)
    count = x[:, 0].size
    divisor = max(count - 1, 1)
    uses_batch = call.training and not op.is_frozen
    if uses_batch:
        rolling_mean, rolling_variance = mean, variance
        mean = _per_channel_sum(x) / count
        variance = _per_channel_sum((x - mean) ** 2) / divisor
        rolling_mean += op.momentum * (mean - rolling_mean)
        rolling_variance += op.momentum * (variance - rolling_variance)
    root = np.sqrt(variance + op.inner_epsilon)
    deviation = root + op.outer_epsilon
    normalized = (x - mean) / deviation

    def backward(dy: np.ndarray) -> Sequence[np.ndarray | None]:
        d_scales, d_biases = _per_channel_sum(dy * normalized), _per_channel_sum(dy)
        if uses_batch:
            dy = dy - d_biases / count - (x - mean) * d_scales / (divisor * np.where(root > 0, root, 1))
        return dy * scales / deviation, d_scales.ravel(), d_biases.ravel(), None, None

    return scales * normalized + biases, backward


@rule(Scale)
def scale(op: Scale, call: Call) -> Result:
    x, (scales, biases) = call.inputs[0], (param[:, None, None] for param in call.params)
    return scales * x + biases, lambda dy: [dy * scales, _per_channel_sum(dy * x).ravel(), _per_channel_sum(dy).ravel()]


@rule(AxisSoftmax)
def axis_softmax(op: AxisSoftmax, call: Call) -> Result:
    y = softmax(call.inputs[0], op.axis)
    return y, lambda dy: [y * (dy - (dy * y).sum(op.axis, keepdims=True))]


def _window_sum(x: np.ndarray, before: int, after: int) -> np.ndarray:
    total = x.copy(order="K")
    for distance in range(1, min(before + 1, x.shape[1])):
        total[:, distance:] += x[:, :-distance]
    for distance in range(1, min(after + 1, x.shape[1])):
        total[:, :-distance] += x[:, distance:]
    return total


@rule(ResponseNorm)
def response_norm(op: ResponseNorm, call: Call) -> Result:
    x = call.inputs[0]
    before, after = (op.size - 1) // 2, op.size // 2
    excluded = np.s_[:, after : after + 1]
    norm = op.kappa + op.alpha * (_window_sum(x * x, before, after) - (x[excluded] ** 2).sum(1, keepdims=True))
    gain = norm**-op.beta

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_sums = -op.beta * op.alpha * dy * x * gain / norm
        d_squares = _window_sum(d_sums, after, before)
        d_squares[excluded] -= d_sums.sum(1, keepdims=True)
        return [dy * gain + 2 * x * d_squares]

    return x * gain, backward


@rule(L2Norm)
def l2_norm(op: L2Norm, call: Call) -> Result:
    x = call.inputs[0]
    length = np.linalg.norm(x, axis=1, keepdims=True)
    length[length == 0] = 1
    y = x / length
    return y, lambda dy: [(dy - y * (dy * y).sum(1, keepdims=True)) / length]


@rule(NormalizeChannels)
def normalize_channels(op: NormalizeChannels, call: Call) -> Result:
    y, backward = normalize_sum(call.inputs[0], op.function, axis=1)
    return y, lambda dy: [backward(dy)]


@rule(LocalResponse)
def local_response(op: LocalResponse, call: Call) -> Result:
    def nearby_mean(values: np.ndarray) -> np.ndarray:
        """The window is centred, so this function is its own transpose and serves the backward pass too."""
        for axis in (2, 3) if op.within else (1,):
            values = _window_sum(values.swapaxes(1, axis), op.size // 2, op.size // 2).swapaxes(1, axis) / op.size
        return values

    x = call.inputs[0]
    norm = op.k + op.alpha * nearby_mean(x * x)
    gain = norm**-op.beta
    return x * gain, lambda dy: [dy * gain - 2 * op.alpha * op.beta * x * nearby_mean(dy * x * gain / norm)]
