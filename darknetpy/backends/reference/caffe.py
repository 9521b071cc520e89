"""Rules for the operations that only the layers from Caffe need."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.normalization import neighbour_sum
from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.graph.ops import LeakyRelu, LocalResponse, Maximum, PRelu


@rule(LeakyRelu)
def rectify(op: LeakyRelu, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    return np.where(x > 0, x, op.slope * x), lambda dy: [np.where(x > 0, dy, op.slope * dy)]


@rule(PRelu)
def parametric_rectify(op: PRelu, call: Call) -> tuple[np.ndarray, Backward]:
    x, slopes = call.inputs[0], call.params[0][:, None, None]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_slopes = (dy * np.minimum(x, 0)).sum((0, 2, 3))
        return np.where(x > 0, dy, slopes * dy), d_slopes.reshape(len(slopes), -1).sum(1)

    return np.where(x > 0, x, slopes * x), backward


@rule(LocalResponse)
def local_response(op: LocalResponse, call: Call) -> tuple[np.ndarray, Backward]:
    def nearby_mean(values: np.ndarray) -> np.ndarray:
        """Its own transpose, because the window is centred."""
        for axis in (2, 3) if op.within else (1,):
            values = neighbour_sum(values.swapaxes(1, axis), op.size // 2, op.size // 2).swapaxes(1, axis) / op.size
        return values

    x = call.inputs[0]
    norm = op.k + op.alpha * nearby_mean(x * x)
    gain = norm**-op.beta
    return x * gain, lambda dy: [dy * gain - 2 * op.alpha * op.beta * x * nearby_mean(dy * x * gain / norm)]


@rule(Maximum)
def maximum(op: Maximum, call: Call) -> tuple[np.ndarray, Backward]:
    a, b = call.inputs
    return np.maximum(a, b), lambda dy: [dy * (a >= b), dy * (a < b)]
