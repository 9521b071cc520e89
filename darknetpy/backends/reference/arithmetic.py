"""Rules for sums and elementwise products."""

from collections.abc import Callable, Sequence

import numpy as np

from darknetpy.backends.reference.activations import sigmoid
from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.graph.ops import Add, Affine, Bias, HeadActivation, Multiply, Overlay, WeightedSum


def _sum_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The transpose of broadcasting from `shape`."""
    return array.sum(tuple(axis for axis, side in enumerate(shape) if side == 1), keepdims=True)


@rule(Bias)
def bias(op: Bias, call: Call) -> tuple[np.ndarray, Backward]:
    return call.inputs[0] + call.params[0][:, None, None], lambda dy: [dy, dy.sum((0, 2, 3))]


@rule(Add)
def add(op: Add, call: Call) -> tuple[np.ndarray, Backward]:
    return call.inputs[0] + call.inputs[1], lambda dy: [dy, dy]


@rule(Multiply)
def multiply(op: Multiply, call: Call) -> tuple[np.ndarray, Backward]:
    x, factor = call.inputs
    return x * factor, lambda dy: [dy * factor, _sum_to(dy * x, factor.shape)]


@rule(Affine)
def affine(op: Affine, call: Call) -> tuple[np.ndarray, Backward]:
    return op.scale * call.inputs[0] + op.shift, lambda dy: [op.scale * dy]


@rule(HeadActivation)
def squash(op: HeadActivation, call: Call) -> tuple[np.ndarray, Backward]:
    x = call.inputs[0]
    logistic, scale, shift = (np.array(row, x.dtype)[:, None, None] for row in (op.logistic, op.scale, op.shift))
    return scale * np.where(logistic, sigmoid(x), x) + shift, lambda dy: [dy]


def _meeting(own: tuple[int, ...], other: tuple[int, ...]) -> tuple[slice, ...]:
    """The cells of a map that meet another's. As in Darknet, the widths set the step for both axes."""
    step = max(own[3] // other[3], 1)
    channels, rows, columns = map(min, own[1:], other[1:])
    return slice(None), slice(channels), slice(0, rows * step, step), slice(0, columns * step, step)


@rule(Overlay)
def overlay(op: Overlay, call: Call) -> tuple[np.ndarray, Backward]:
    x, source = call.inputs
    in_x, in_source = _meeting(x.shape, source.shape), _meeting(source.shape, x.shape)
    y = x.copy(order="K")
    y[in_x] = op.alpha * x[in_x] + op.beta * source[in_source]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dx, d_source = dy.copy(order="K"), np.zeros_like(source)
        dx[in_x] *= op.alpha
        d_source[in_source] = op.beta * dy[in_x]
        return dx, d_source

    return y, backward


def shares(
    values: np.ndarray, function: str, axis: int, floor: float = 0
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """f / (1e-4 + the sum of f along the axis), and its backward pass; f is relu, exp or exp_less_max."""
    if function == "relu":
        parts, slope = np.maximum(values, floor), values > floor
    else:
        parts = slope = np.exp(values - (values.max(axis, keepdims=True) if function == "exp_less_max" else 0))
    total = 1e-4 + parts.sum(axis, keepdims=True)
    result = parts / total

    def backward(dy: np.ndarray) -> np.ndarray:
        dx = slope * (dy - (dy * result).sum(axis, keepdims=True)) / total
        if function == "exp_less_max":
            top = values.argmax(axis, keepdims=True)
            np.put_along_axis(dx, top, np.take_along_axis(dx, top, axis) - dx.sum(axis, keepdims=True), axis)
        return dx

    return result, backward


def _resize_channels(x: np.ndarray, channels: int) -> np.ndarray:
    missing = channels - x.shape[1]
    return np.pad(x, ((0, 0), (0, missing), (0, 0), (0, 0))) if missing > 0 else x[:, :channels]


@rule(WeightedSum)
def weighted_sum(op: WeightedSum, call: Call) -> tuple[np.ndarray, Backward]:
    operands = np.stack([_resize_channels(x, call.inputs[0].shape[1]) for x in call.inputs])
    weights, to_weights = call.params[0], None
    if op.normalization != "none":
        # Darknet keeps a trace of every operand when it folds the weights for inference.
        function = "relu" if op.normalization == "relu" else "exp_less_max"
        weights, to_weights = shares(weights, function, axis=0, floor=0 if call.training else 0.001)
    gains = weights[:, None, :, None, None]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_inputs = [_resize_channels(gain * dy, x.shape[1]) for gain, x in zip(gains, call.inputs, strict=True)]
        d_weights = _sum_to(operands * dy, gains.shape).reshape(weights.shape)
        return *d_inputs, to_weights(d_weights) if to_weights else d_weights

    return (gains * operands).sum(0), backward
