"""Rules for elementwise arithmetic."""

from collections.abc import Callable, Sequence

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.ops import Add, Affine, Bias, Maximum, Multiply, Overlay, PadAndScale, WeightedSum


def _sum_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sum over the axes that were broadcast from `shape`."""
    return array.sum(tuple(axis for axis, side in enumerate(shape) if side == 1), keepdims=True)


@rule(Bias)
def bias(op: Bias, call: Call) -> Result:
    return call.inputs[0] + call.params[0][:, None, None], lambda dy: [dy, dy.sum((0, 2, 3))]


@rule(Add)
def add(op: Add, call: Call) -> Result:
    return call.inputs[0] + call.inputs[1], lambda dy: [dy, dy]


@rule(Multiply)
def multiply(op: Multiply, call: Call) -> Result:
    x, factor = call.inputs
    return x * factor, lambda dy: [dy * factor, _sum_to(dy * x, factor.shape)]


@rule(Affine)
def affine(op: Affine, call: Call) -> Result:
    return op.scale * call.inputs[0] + op.shift, lambda dy: [op.scale * dy]


def _overlap(own: tuple[int, ...], other: tuple[int, ...]) -> tuple[slice, ...]:
    """Index the part of a tensor that overlaps another. As in Darknet, the widths set the step for both axes."""
    step = max(own[3] // other[3], 1)
    channels, rows, columns = map(min, own[1:], other[1:])
    return slice(None), slice(channels), slice(0, rows * step, step), slice(0, columns * step, step)


@rule(Overlay)
def overlay(op: Overlay, call: Call) -> Result:
    x, source = call.inputs
    in_x, in_source = _overlap(x.shape, source.shape), _overlap(source.shape, x.shape)
    y = x.copy(order="K")
    y[in_x] = op.alpha * x[in_x] + op.beta * source[in_source]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        dx, d_source = dy.copy(order="K"), np.zeros_like(source)
        dx[in_x] *= op.alpha
        d_source[in_source] = op.beta * dy[in_x]
        return dx, d_source

    return y, backward


def normalize_sum(
    values: np.ndarray, function: str, axis: int, floor: float = 0
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return f / (1e-4 + the sum of f along the axis), and its backward function. `function` names f."""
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
def weighted_sum(op: WeightedSum, call: Call) -> Result:
    operands = np.stack([_resize_channels(x, call.inputs[0].shape[1]) for x in call.inputs])
    weights, weights_backward = call.params[0], None
    if op.normalization != "none":
        # For inference, Darknet raises each ReLU weight to at least 0.001.
        function = "relu" if op.normalization == "relu" else "exp_less_max"
        weights, weights_backward = normalize_sum(weights, function, axis=0, floor=0 if call.training else 0.001)
    gains = weights[:, None, :, None, None]

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_inputs = [_resize_channels(gain * dy, x.shape[1]) for gain, x in zip(gains, call.inputs, strict=True)]
        d_weights = _sum_to(operands * dy, gains.shape).reshape(weights.shape)
        return *d_inputs, weights_backward(d_weights) if weights_backward else d_weights

    return (gains * operands).sum(0), backward


@rule(Maximum)
def maximum(op: Maximum, call: Call) -> Result:
    a, b = call.inputs
    return np.maximum(a, b), lambda dy: [dy * (a >= b), dy * (a < b)]


@rule(PadAndScale)
def pad_and_scale(op: PadAndScale, call: Call) -> Result:
    x, edge = call.inputs[0], op.padding
    scales, shifts = (np.array(values, x.dtype)[:, None, None] for values in (op.scale, op.shift))
    y = np.pad(x, ((0, 0), (0, 0), (edge, edge), (edge, edge))) * scales + shifts
    return y, lambda dy: [dy[:, :, edge : edge + x.shape[2], edge : edge + x.shape[3]] * scales]
