"""Translates the Caffe layers that have weights."""

from dataclasses import replace
from math import gcd, prod

import numpy as np

from darknetpy.converters.caffe.arrays import Arrays, add_frozen, is_shared
from darknetpy.converters.caffe.draft import Blob, Draft, Part
from darknetpy.converters.caffe.windows import DEFAULTS, pair_keys, stated_pair
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.graph.graph import Shape
from darknetpy.graph.ops import BatchNorm, Convolution

MAX_SPREAD = 1 << 24  # weights in a layer, after zeros are inserted for dilation


def convolution(draft: Draft, arrays: Arrays, layer: CaffeLayer, x: Blob) -> Blob:
    settings, x = layer.message.convolution_param, draft.maps(x, rank=4)
    filters, groups = settings.num_output, settings.group
    if draft.axis(x, settings.axis) != 1:
        raise layer.error("its channels must be axis 1; put a Reshape before it")
    if not (filters and groups) or filters % groups or x.nchw.c % groups:
        raise layer.error(f"group {groups} must divide its {x.nchw.c} channels and {filters} outputs; correct either")
    size, stride, padding, rates = (stated_pair(layer, settings, key) for key in DEFAULTS)
    weights, *biases = arrays.take(layer, [(filters, x.nchw.c // groups, *size), (filters,)][: 1 + settings.bias_term])
    dilation = gcd(*(rate for rate, side in zip(rates, size, strict=True) if side > 1)) or 1
    spread = _spread(layer, weights, *(max(rate // dilation, 1) for rate in rates))
    op = Convolution(filters, spread.shape[2:], stride, padding, dilation, groups)
    if min(shape := op.output_shape(x.nchw)) < 1:
        raise layer.error(f"its window does not fit its {x.nchw} input; enlarge the net's input")
    y = draft.add("convolutional", x, _convolution_keys(op), (1, *shape))
    if spread.shape != weights.shape:
        draft.note("its two dilations became zeros in a larger filter, which training will change")
    _store_linear(arrays, y.part, layer, spread, biases, "weights" if spread.shape == weights.shape else "-")
    if "weights_from" in y.part.keys and y.part.keys["weights_from"] is y.part.keys.get("biases_from"):
        del y.part.keys["biases_from"]
        y.part.keys["share_index"] = y.part.keys.pop("weights_from")
    return y


def _spread(layer: CaffeLayer, weights: np.ndarray, down: int, across: int) -> np.ndarray:
    """Insert zeros between a filter's taps, to express Caffe's two dilations with the one that a cfg has."""
    *leading, height, width = weights.shape
    shape = (*leading, (height - 1) * down + 1, (width - 1) * across + 1)
    if shape == weights.shape:
        return weights
    if prod(shape) > MAX_SPREAD:
        raise layer.error("its two dilations differ too much; make them equal")
    spread = np.zeros(shape, np.float32)
    spread[:, :, ::down, ::across] = weights
    return spread


def _convolution_keys(op: Convolution) -> dict[str, object]:
    keys = {"filters": op.filters, **pair_keys("size", op.size), **pair_keys("stride", op.stride)}
    keeps_size = all(op.dilation * (n - 1) == 2 * pad and n % 2 for n, pad in zip(op.size, op.padding, strict=True))
    if any(op.padding) and keeps_size:
        keys["pad"] = 1
    elif op.dilation > 1 or op.padding[0] != op.padding[1]:
        keys |= {"padding_x": op.padding[1], "padding_y": op.padding[0]}
    elif any(op.padding):
        keys["padding"] = op.padding[0]
    keys |= {key: value for key, value in (("dilation", op.dilation), ("groups", op.groups)) if value > 1}
    return keys | {"activation": "linear"}


def inner_product(draft: Draft, arrays: Arrays, layer: CaffeLayer, x: Blob) -> Blob:
    settings = layer.message.inner_product_param
    axis, outputs = draft.axis(x, settings.axis), settings.num_output
    draft.check_per_image(axis)
    if not outputs:
        raise layer.error("it has no outputs; give num_output")
    shape, kept = (outputs, prod(x.dims[axis:])), x.dims[:axis] or (1,)
    shapes = [shape[::-1] if settings.transpose else shape, (outputs,)]
    weights, *biases = arrays.take(layer, shapes[: 1 + settings.bias_term])
    keys: dict[str, object] = {"output": outputs}
    if prod(kept) == 1:
        nchw = Shape(outputs, 1, 1)
    else:
        x, start, _ = draft.around(x, axis, len(x.dims))
        keys["axis"], nchw = start, Shape(*(*x.nchw[: start - 1], outputs, 1)[:3])
    y = draft.add("connected", x, keys | {"activation": "linear"}, (*kept, outputs))
    weights, slot = (weights.T, "weights.T") if settings.transpose else (weights, "weights")
    _store_linear(arrays, y.part, layer, weights, biases, slot)
    return replace(y, nchw=nchw)


def _store_linear(
    arrays: Arrays, part: Part, layer: CaffeLayer, weights: np.ndarray, biases: list[np.ndarray], slot: str
) -> None:
    arrays.store(part, layer, 0, "weights", weights, slot)
    if biases:
        arrays.store(part, layer, 1, "biases", biases[0])
    else:
        add_frozen(part, "biases", np.zeros(len(weights), np.float32))


def batch_norm(draft: Draft, arrays: Arrays, layer: CaffeLayer, x: Blob) -> Blob:
    settings, x = layer.message.batch_norm_param, draft.maps(x)
    channels = x.nchw.c
    sums, squares, (count,) = arrays.take(layer, [(channels,), (channels,), (1,)])
    mean, variance = (values / count if count else np.zeros_like(values) for values in (sums, squares))
    part = draft.fusable_part(x, ("convolutional", "connected"))
    if part and not ({"axis", "batch_normalize"} & part.keys.keys() or is_shared(part.layers[0])):
        mean = mean - part.arrays["biases"]
        part.keys = {"batch_normalize": 1} | part.keys
        part.slots = [slot.replace("biases", "-") for slot in part.slots]
        part.layers.append(layer)
    else:
        x = draft.add("batchnorm", x, {})
        part = x.part
    part.keys |= {"use_global_stats": 1} if settings.use_global_stats else {}
    if abs(gap := settings.eps - BatchNorm.inner_epsilon) > 1e-12:
        variance = variance + np.float32(gap)
        draft.note(f"eps is folded into the variance, and training uses {BatchNorm.inner_epsilon:g}")
    if is_shared(layer):
        draft.note("it has its own copy of the statistics that it shared")
    part.arrays |= {"rolling_mean": mean, "rolling_variance": variance}
    part.slots += ["-" for position in range(3) if arrays.owns(layer, position)]
    add_frozen(part, "scales", np.ones(channels, np.float32))
    add_frozen(part, "biases", np.zeros(channels, np.float32))
    return x


def scale(draft: Draft, arrays: Arrays, layer: CaffeLayer, x: Blob, factor: Blob | None = None) -> Blob:
    settings = layer.message.scale_param
    if factor:
        return _gate(draft, layer, x, factor)
    start = draft.axis(x, settings.axis)
    end = len(x.dims) if settings.num_axes == -1 else start + settings.num_axes
    if not start <= end <= len(x.dims):
        raise layer.error(f"num_axes {settings.num_axes} reaches outside its input's {len(x.dims)} axes; lower it")
    if end > start:
        draft.check_per_image(start)
    scales, *biases = arrays.take(layer, [x.dims[start:end]] * (1 + settings.bias_term))
    part = x.part
    follows_norm = x.is_exclusive and part is draft.parts[-1] and part.layers[-1].type == "BatchNorm"
    by_channel = x.is_plain and (start, end) == (1, 2) and x.dims[1] == x.nchw.c
    if follows_norm and "rolling_mean" in part.arrays and by_channel and not is_shared(layer):
        part.layers.append(layer)
    else:
        x, start, end = draft.around(x, start, end)
        keys = {key: value for key, value in (("axis", start), ("num_axes", end - start)) if value != 1}
        x = draft.add("scale", x, keys | {"activation": "linear"})
    arrays.store(x.part, layer, 0, "scales", scales.ravel())
    if biases:
        arrays.store(x.part, layer, 1, "biases", biases[0].ravel())
    else:
        add_frozen(x.part, "biases", np.zeros(scales.size, np.float32))
    return x


def _gate(draft: Draft, layer: CaffeLayer, x: Blob, factor: Blob) -> Blob:
    settings = layer.message.scale_param
    if draft.axis(x, settings.axis) or x.dims[: len(factor.dims)] != factor.dims:
        raise layer.error("its second bottom must match the first axes of its first; use axis: 0, and a Flatten")
    if settings.bias_term:
        raise layer.error("with two bottoms its bias would depend on the batch; use a second Scale for the bias")
    count = prod(factor.dims)
    x = draft.view(x, None if factor.dims == (1, x.nchw.c) else Shape(count, x.nchw.size // count, 1))
    y = draft.add("scale_channels", draft.view(factor, Shape(count, 1, 1)), {"from": [x.part], "activation": "linear"})
    return Blob(y.part, x.dims, x.nchw)


def prelu(draft: Draft, arrays: Arrays, layer: CaffeLayer, x: Blob) -> Blob:
    shared = layer.message.prelu_param.channel_shared
    y = draft.add("prelu", x if shared else draft.maps(x), {"channel_shared": 1} if shared else {})
    (slopes,) = arrays.take(layer, [(1 if shared else y.nchw.c,)])
    arrays.store(y.part, layer, 0, "slopes", slopes)
    return y
