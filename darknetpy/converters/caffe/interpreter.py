"""A NumPy forward pass of a Caffe net, for verification. It shares no code with the translation or our layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from math import ceil, floor, prod

import numpy as np

from darknetpy.converters.caffe.wiring import Value, Wiring
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.caffe.schema import Message, enum_name

Arrays = Sequence[np.ndarray]


@np.errstate(all="ignore")
def run_caffe(wiring: Wiring, blobs: Mapping[CaffeLayer, Arrays], x: np.ndarray, wanted: Sequence[Value]) -> Arrays:
    values, kept = {wiring.input: x}, set(wanted)
    last_readers = {value: node for node in wiring.nodes for value in node.inputs}
    for node in wiring.nodes:
        inputs = (values[value] for value in node.inputs)
        values[node.output] = FORWARD[node.layer.type](node.layer.message, blobs.get(node.layer, ()), *inputs)
        for value in set(node.inputs) - kept:
            if last_readers[value] is node:
                del values[value]
    return [values[value] for value in wanted]


def _sides(settings: Message, key: str, default: int) -> list[int]:
    down, across = (getattr(settings, f"{key.removesuffix('_size')}_{axis}", 0) for axis in "hw")
    both = np.ravel(getattr(settings, key)).tolist() or [default]
    return [down, across] if down or across else [both[0], both[-1]]


def _taps(x: np.ndarray, size: Sequence[int], stride: list[int], dilation: list[int]) -> Iterator[np.ndarray]:
    """Yield, for each position in the kernel, the input values that all the windows see there."""
    rows, columns = (x.shape[2 + axis] - (size[axis] - 1) * dilation[axis] for axis in (0, 1))
    for i, j in np.ndindex(*size):
        yield x[:, :, i * dilation[0] :, j * dilation[1] :][:, :, : rows : stride[0], : columns : stride[1]]


def _along(values: np.ndarray, x: np.ndarray, axis: int) -> np.ndarray:
    return values.reshape(values.shape + (1,) * (x.ndim - axis % x.ndim - values.ndim))


def _convolution(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    settings, (filters, channels, *size) = layer.convolution_param, blobs[0].shape
    x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in _sides(settings, "pad", 0))])
    kernels = blobs[0].reshape(settings.group, filters // settings.group, channels, -1)
    y = np.zeros(1, x.dtype)
    for index, tap in enumerate(_taps(x, size, _sides(settings, "stride", 1), _sides(settings, "dilation", 1))):
        products = np.ascontiguousarray(kernels[..., index]) @ tap.reshape(len(x), settings.group, channels, -1)
        y = y + products.reshape(len(x), filters, *tap.shape[2:])
    return y + _along(blobs[1], y, 1) if settings.bias_term else y


def _inner_product(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    settings = layer.inner_product_param
    y = x.reshape(*x.shape[: settings.axis] or (1,), -1) @ (blobs[0] if settings.transpose else blobs[0].T)
    return y + blobs[1] if settings.bias_term else y


def _pooling(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    settings = layer.pooling_param
    is_max = enum_name(settings, "pool") == "MAX"
    if settings.global_pooling:
        return x.max((2, 3), keepdims=True) if is_max else x.mean((2, 3), keepdims=True)
    rounded = ceil if settings.ceil_mode and enum_name(settings, "round_mode") == "CEIL" else floor
    sizes, strides, pads = (_sides(settings, key, 0) for key in ("kernel_size", "stride", "pad"))
    for axis, size, stride, pad in zip((2, 3), sizes, strides, pads, strict=True):
        side, cells = x.shape[axis], []
        starts = [i * stride - pad for i in range(rounded((side + 2 * pad - size) / stride) + 1)]
        for start in starts[:-1] if any(pads) and starts[-1] >= side else starts:
            window = x.take(range(max(start, 0), min(start + size, side)), axis)
            cells.append(window.max(axis) if is_max else window.sum(axis) / (min(start + size, side + pad) - start))
        x = np.stack(cells, axis)
    return x


def _local_response(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    settings = layer.lrn_param
    size, margin = settings.local_size, (settings.local_size // 2,) * 2
    if enum_name(settings, "norm_region") == "WITHIN_CHANNEL":
        squares = np.pad(x * x, [(0, 0), (0, 0), margin, margin])
        base = 1 + settings.alpha / size**2 * sum(_taps(squares, (size, size), [1, 1], [1, 1]))
    else:
        squares = np.pad(x * x, [(0, 0), margin, (0, 0), (0, 0)])
        base = settings.k + settings.alpha / size * sum(squares[:, i : i + x.shape[1]] for i in range(size))
    return x / base**settings.beta


def _batch_norm(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    factor = 1 / blobs[2][0] if blobs[2][0] else 0
    mean, variance = (_along(sums * factor, x, 1) for sums in blobs[:2])
    return (x - mean) / np.sqrt(variance + layer.batch_norm_param.eps)


def _scale(layer: Message, blobs: Arrays, x: np.ndarray, *factor: np.ndarray) -> np.ndarray:
    scales, *biases = (_along(values, x, layer.scale_param.axis) for values in (*factor, *blobs))
    return x * scales + sum(biases)


def _concat(layer: Message, blobs: Arrays, *parts: np.ndarray) -> np.ndarray:
    settings = layer.concat_param
    return np.concatenate(parts, settings.concat_dim if settings.HasField("concat_dim") else settings.axis)


def _eltwise(layer: Message, blobs: Arrays, *parts: np.ndarray) -> np.ndarray:
    operation = enum_name(layer.eltwise_param, "operation")
    if operation == "SUM" and layer.eltwise_param.coeff:
        parts = tuple(factor * part for factor, part in zip(layer.eltwise_param.coeff, parts, strict=True))
    return reduce({"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum}[operation], parts)


def _reshape(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    settings = layer.reshape_param
    start = settings.axis % (x.ndim + 1)
    middle = [x.shape[axis] if side == 0 else side for axis, side in enumerate(settings.shape.dim, start)]
    after = () if settings.num_axes < 0 else x.shape[start + settings.num_axes :]
    return x.reshape((*x.shape[:start], *middle, *after))


def _flatten(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    start, end = layer.flatten_param.axis % x.ndim, layer.flatten_param.end_axis % x.ndim + 1
    return x.reshape(*x.shape[:start], prod(x.shape[start:end]), *x.shape[end:])


def _softmax(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    logs = x.astype(np.float64)
    return np.exp(logs - np.logaddexp.reduce(logs, layer.softmax_param.axis, keepdims=True)).astype(x.dtype)


def _upsample(layer: Message, blobs: Arrays, x: np.ndarray) -> np.ndarray:
    return np.kron(x, np.ones((int(layer.upsample_param.scale),) * 2, x.dtype))


def _leaky_relu(x: np.ndarray, slope: np.ndarray | float) -> np.ndarray:
    return np.maximum(x, 0) + slope * np.minimum(x, 0)


FORWARD: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(("Dropout", "Split", "EuclideanLoss"), lambda layer, blobs, x, *target: x),
    **dict.fromkeys(("Softmax", "SoftmaxWithLoss"), _softmax),
    "BatchNorm": _batch_norm,
    "Concat": _concat,
    "Convolution": _convolution,
    "Eltwise": _eltwise,
    "Flatten": _flatten,
    "InnerProduct": _inner_product,
    "LRN": _local_response,
    "Pooling": _pooling,
    "PReLU": lambda layer, blobs, x: _leaky_relu(x, _along(blobs[0], x, 1)),
    "ReLU": lambda layer, blobs, x: _leaky_relu(x, layer.relu_param.negative_slope),
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": lambda layer, blobs, x: 1 / (1 + np.exp(-x)),
    "TanH": lambda layer, blobs, x: np.tanh(x),
    "Upsample": _upsample,
}
