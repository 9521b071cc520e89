"""Rules for the elementwise activations. Where one is not differentiable, its derivative is the one Darknet uses."""

from collections.abc import Callable, Sequence

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.ops import Activate, Activation, LeakyRelu, PRelu

Function = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # x -> value and derivative


def softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _two_slopes(left: float, right: float) -> Function:
    def function(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = np.where(x > 0, x.dtype.type(right), x.dtype.type(left))
        return slope * x, slope

    return function


def _clipped(low: float, high: float, inside: float = 1, outside: float = 0, shift: float = 0) -> Function:
    def function(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle = np.clip(x, low, high)
        return inside * middle + outside * (x - middle) + shift, np.where((x > low) & (x < high), inside, outside)

    return function


def _exponential(left: float, right: float) -> Function:
    def function(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        curve = left * np.expm1(np.minimum(x, 0))
        return np.where(x >= 0, right * x, curve), np.where(x >= 0, right, curve + left)

    return function


def _stair(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rising = np.floor(x) % 2
    return np.floor(x / 2) + rising * (x - np.floor(x)), rising


def _logistic(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = sigmoid(x)
    return y, y * (1 - y)


def _loggy(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = np.tanh(x / 2)
    return y, (1 - y * y) / 2


def _tanh(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = np.tanh(x)
    return y, 1 - y * y


def _gelu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = np.tanh(0.797885 * x + 0.035677 * x**3)
    return x / 2 * (1 + gate), (1 + gate) / 2 + x / 2 * (1 - gate * gate) * (0.797885 + 3 * 0.035677 * x * x)


def _swish(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = sigmoid(x)
    return x * gate, gate + x * gate * (1 - gate)


def _mish(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = np.tanh(np.logaddexp(0, x))
    return x * gate, gate + x * (1 - gate * gate) * sigmoid(x)


def _hard_mish(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = np.clip(x / 2 + 1, 0, 1)
    return x * gate, np.where((x > -2) & (x <= 0), x + 1, gate)


def _hard_swish(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gate = np.clip(x + 3, 0, 6) / 6
    return x * gate, np.where(np.abs(x) < 3, gate + x / 6, gate)


FUNCTIONS: dict[Activation, Function] = {
    Activation.LINEAR: _two_slopes(1, 1),
    Activation.RELU: _two_slopes(0, 1),
    Activation.LEAKY: _two_slopes(0.1, 1),
    Activation.RELIE: _two_slopes(0.01, 1),
    Activation.RAMP: _two_slopes(0.1, 1.1),
    Activation.RELU6: _clipped(0, 6),
    Activation.HARDTAN: _clipped(-1, 1),
    Activation.LHTAN: _clipped(0, 1, outside=0.001),
    Activation.PLSE: _clipped(-4, 4, inside=0.125, outside=0.01, shift=0.5),
    Activation.STAIR: _stair,
    Activation.LOGISTIC: _logistic,
    Activation.LOGGY: _loggy,
    Activation.TANH: _tanh,
    Activation.ELU: _exponential(1, 1),
    Activation.SELU: _exponential(1.0507 * 1.6732, 1.0507),
    Activation.GELU: _gelu,
    Activation.SWISH: _swish,
    Activation.MISH: _mish,
    Activation.HARD_MISH: _hard_mish,
    Activation.HARD_SIGMOID: _clipped(-3, 3, inside=1 / 6, shift=0.5),
    Activation.HARD_SWISH: _hard_swish,
}


@rule(Activate)
def activate(op: Activate, call: Call) -> Result:
    y, slope = FUNCTIONS[op.kind](call.inputs[0])
    return y, lambda dy: [dy * slope]


@rule(LeakyRelu)
def leaky_relu(op: LeakyRelu, call: Call) -> Result:
    x = call.inputs[0]
    return np.where(x > 0, x, op.slope * x), lambda dy: [np.where(x > 0, dy, op.slope * dy)]


@rule(PRelu)
def prelu(op: PRelu, call: Call) -> Result:
    x, slopes = call.inputs[0], call.params[0][:, None, None]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_slopes = (dy * np.minimum(x, 0)).sum((0, 2, 3))
        return np.where(x > 0, dy, slopes * dy), d_slopes.reshape(len(slopes), -1).sum(1)

    return np.where(x > 0, x, slopes * x), backward
