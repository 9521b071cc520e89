"""Rewrites the sections and keys that only darknetpy reads with C Darknet's. `keys.py` handles any that remain."""

import numpy as np

from darknetpy.converters.draft import Draft, Part, new_part
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.eltwise import Eltwise
from darknetpy.layers.heads.cost import EXACT_TYPES, Cost
from darknetpy.layers.options import Dialect
from darknetpy.layers.parts import pair
from darknetpy.layers.pooling import LocalAverage, PaddedPooling
from darknetpy.layers.reshape import Reshaping
from darknetpy.layers.scale import Scale

SLOPES = {0.1: "leaky", 0.01: "relie"}


def rewrite(draft: Draft, fork: Dialect) -> None:
    _rewrite_caffe_layers(draft, fork)
    for part in list(draft.parts):
        name = getattr(part.layer, "activation", "")
        if name == "revleaky" and fork is Dialect.PJREDDIE:
            draft.set(part.section, "activation", "leaky", "nothing", f"{fork}'s name for it")
        elif name == "softmax" and part.shape[1:] == (1, 1):
            _softmax_layer(draft, part)
    draft.rebuild()
    if not draft.header:
        return  # the other rewrites move a setting from the cfg into the weights
    for part in list(draft.parts):
        if isinstance(layer := part.layer, Convolutional) and layer.connections and _can_zero_weights(draft, part):
            _cut_connections(draft, part, layer)
        elif isinstance(layer, LocalAverage) and (layer.trainable or layer.activation != "linear"):
            _scale_after_pool(draft, part, layer)
    _input_layer(draft)
    draft.rebuild()


def _softmax_layer(draft: Draft, part: Part) -> None:
    last = draft.parts[-1]
    if draft.before(last) is part and isinstance(last.layer, Cost) and last.layer.type in EXACT_TYPES:
        draft.record(last.section, None, "removed: [softmax] brings its own cross-entropy", "training")
        draft.remove([last])
    is_last = part is draft.parts[-1]
    draft.set(part.section, "activation", "linear", "nothing" if is_last else "training", "a new [softmax] follows")
    draft.insert_after(part, new_part("softmax", part) if is_last else new_part("softmax", part, noloss=1))


def _can_zero_weights(draft: Draft, part: Part) -> bool:
    """Return whether a layer's weights can be zeroed safely: they are not shared, and `xnor` would turn 0 into -1."""
    is_shared = any(part in other.links.get("share_index", ()) for other in draft.parts)
    return not (is_shared or part.links or getattr(part.layer, "xnor", False))


def _cut_connections(draft: Draft, part: Part, layer: Convolutional) -> None:
    weights = part.arrays["weights"]
    linked = [[str(c) in row.split() for c in range(weights.shape[1])] for row in layer.connections.split(",")]
    part.arrays["weights"] = weights * np.array(linked, np.float32)[:, :, None, None]
    draft.drop(part.section, "connections", "training", "the other weights are now 0, but training will change them")


def _per_channel(near: Part, scales: np.ndarray, biases: np.ndarray, padding: int = 0, **keys: object) -> Part:
    """Create a depthwise convolution that scales and shifts each channel. pjreddie cannot pad a 1x1 convolution."""
    channels, size = len(scales), 3 if padding else 1
    window = {"size": size, "stride": 1, "padding": padding + size // 2}
    part = new_part("convolutional", near, filters=channels, groups=channels, **window, **keys)
    weights = np.zeros((channels, 1, size, size), np.float32)
    weights[:, 0, size // 2, size // 2] = scales
    part.arrays = {"weights": weights, "biases": np.asarray(biases, np.float32)}
    return part


def _scale_after_pool(draft: Draft, part: Part, layer: LocalAverage) -> None:
    ones = np.ones(part.shape.c, np.float32)
    scales, biases = part.arrays.get("scales", ones), part.arrays.get("biases", 0 * ones)
    rate = {} if layer.trainable else {"learning_rate": 0}
    draft.insert_after(part, _per_channel(part, scales, biases, 0, activation=layer.activation, **rate))
    for key in ("trainable", "activation"):
        draft.drop(part.section, key, "nothing", "a new depthwise [convolutional] follows")


def _input_layer(draft: Draft) -> None:
    net, first = draft.model.options, draft.parts[0]
    if (net.input_padding, set(net.input_scale), set(net.input_shift)) == (0, {1}, {0}) or not net.channels:
        return
    scales, shifts = (np.broadcast_to(values, net.channels) for values in (net.input_scale, net.input_shift))
    layer = _per_channel(first, scales, shifts, net.input_padding, activation="linear", learning_rate=0)
    draft.insert_before(first, layer)
    for key in ("input_padding", "input_scale", "input_shift"):
        draft.drop(draft.net, key, "nothing", "a new first [convolutional] does it, with the weights written here")


def _rewrite_caffe_layers(draft: Draft, fork: Dialect) -> None:
    for part in draft.parts:
        for key in part.links.keys() & {"weights_from", "biases_from"}:
            draft.unshare(part, key)
        if getattr(part.layer, "activation", "") == "relu" and (name := SLOPES.get(part.layer.negative_slope)):
            draft.set(part.section, "activation", name, "nothing")
            draft.drop(part.section, "negative_slope", "nothing", f"{name} has this slope")
    draft.rebuild()
    for part, following in zip(draft.parts, [*draft.parts[1:], None], strict=True):
        match layer := part.layer:
            case Convolutional():
                _square_window(draft, part, layer)
            case PaddedPooling():
                _pool(draft, part, layer, fork)
            case Scale() if (layer.axis, layer.num_axes) == (1, 1):
                channels, activation = part.shape.c, layer.activation
                _become(draft, part, "convolutional", filters=channels, groups=channels, size=1, activation=activation)
                part.arrays["weights"] = part.arrays["scales"].reshape(-1, 1, 1, 1)
            case Eltwise() if layer.operation == "sum" and set(layer.coeff) <= {1}:
                _become(draft, part, "shortcut", activation=layer.activation)
            case Eltwise() if layer.operation == "prod" and len(layer.sources) == 1 and set(layer.coeff) <= {1}:
                if fork is not Dialect.PJREDDIE:
                    _become(draft, part, "sam", activation=layer.activation)
            case Reshaping() if _is_plain(following, "connected") and not draft.readers(part):
                if previous := draft.before(part):
                    _become(draft, part, "route")
                    part.links["layers"] = [previous]
            case _ if _is_plain(part, "softmax_loss", "axis_softmax") and part.shape[1:] == (1, 1):
                _become(draft, part, "softmax")
    draft.rebuild()


def _is_plain(part: Part | None, *kinds: str) -> bool:
    """Return whether a part is one of these kinds, and works along the default axis."""
    return part is not None and part.layer.kind in kinds and getattr(part.layer, "axis", 1) == 1


def _become(draft: Draft, part: Part, kind: str, **keys: object) -> None:
    draft.record(part.section, None, f"becomes [{kind}]", "training" if kind == "softmax" else "nothing")
    draft.rename(part, kind, keys, carried=("from",))


def _square_window(draft: Draft, part: Part, layer: Convolutional) -> None:
    if (layer.size_x, layer.size_y, layer.padding_x, layer.padding_y) == (None,) * 4:
        return
    size, other = pair(layer.size, layer.size_y, layer.size_x)
    dilation = layer.dilation if size > 1 else 1
    usual = layer.dilation * (size // 2 if layer.pad else layer.padding)
    down, across = pair(usual, layer.padding_y, layer.padding_x)
    if size == other and down == across and (dilation == 1 or (size % 2 and down == dilation * (size // 2))):
        draft.set(part.section, "size", size, "nothing")
        draft.set(part.section, "padding", down // dilation, "nothing")
        for key in ("pad", "size_x", "size_y", "padding_x", "padding_y"):
            draft.drop(part.section, key, "nothing", "size and padding replace it")


def _pool(draft: Draft, part: Part, layer: PaddedPooling, fork: Dialect) -> None:
    """Use a Darknet pool if one is equivalent. Its padding totals both sides, with any odd cell at the end."""
    sizes, strides = pair(layer.size, layer.size_y, layer.size_x), pair(layer.stride, layer.stride_y, layer.stride_x)
    paddings, is_average = pair(layer.padding, layer.padding_y, layer.padding_x), layer.pool == "ave"
    if layer.global_pooling:
        sizes, strides, paddings = part.input[1:], (1, 1), (0, 0)
    if is_average and sizes == part.input[1:] and part.shape[1:] == (1, 1) and not any(paddings):
        _become(draft, part, "avgpool")
        return
    (size, stride, padding), *others = set(zip(sizes, strides, paddings, strict=True))
    if others or (is_average and (padding or fork is Dialect.PJREDDIE)):
        return
    for total in (2 * padding + 1, 2 * padding)[:: 1 if layer.round_mode == "ceil" else -1]:
        if tuple((side + total - size) // stride + 1 for side in part.input[1:]) == part.shape[1:]:
            _become(draft, part, "local_avgpool" if is_average else "maxpool", size=size, stride=stride, padding=total)
            return
