"""What only darknetpy reads, said with C Darknet's layers. What is left over is dropped or refused key by key."""

import numpy as np

from darknetpy.convert.draft import Draft, Part, new_part
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.heads.cost import EXACT_TYPES, Cost
from darknetpy.layers.options import Dialect
from darknetpy.layers.pooling import LocalAverage


def rewrite(draft: Draft, fork: Dialect) -> None:
    for part in list(draft.parts):
        name = getattr(part.layer, "activation", "")
        if name == "revleaky" and fork is Dialect.PJREDDIE:
            draft.set(part.section, "activation", "leaky", "nothing", f"{fork}'s name for it")
        elif name == "softmax" and part.shape[1:] == (1, 1):
            _softmax_layer(draft, part)
    draft.settle()
    if not draft.header:
        return  # the rest moves a meaning out of the cfg and into the weights
    for part in list(draft.parts):
        if isinstance(layer := part.layer, Convolutional) and layer.connections and _owns_alone(draft, part):
            _cut_connections(draft, part, layer)
        elif isinstance(layer, LocalAverage) and (layer.trainable or layer.activation != "linear"):
            _scale_after_pool(draft, part, layer)
    _input_layer(draft)
    draft.settle()


def _softmax_layer(draft: Draft, part: Part) -> None:
    last = draft.parts[-1]
    if draft.before(last) is part and isinstance(last.layer, Cost) and last.layer.type in EXACT_TYPES:
        draft.record(last.section, None, "removed: [softmax] brings its own cross-entropy", "training")
        draft.remove([last])
    is_last = part is draft.parts[-1]
    draft.set(part.section, "activation", "linear", "nothing" if is_last else "training", "a new [softmax] follows")
    draft.finish_with(part, new_part("softmax", part) if is_last else new_part("softmax", part, noloss=1))


def _owns_alone(draft: Draft, part: Part) -> bool:
    """Whether its weights can be changed with no other effect. `xnor` would turn a 0 into -1."""
    is_lent = any(part in other.links.get("share_index", ()) for other in draft.parts)
    return not (is_lent or part.links or getattr(part.layer, "xnor", False))


def _cut_connections(draft: Draft, part: Part, layer: Convolutional) -> None:
    weights = part.arrays["weights"]
    linked = [
        [str(channel) in row.split() for channel in range(weights.shape[1])] for row in layer.connections.split(",")
    ]
    part.arrays["weights"] = weights * np.array(linked, np.float32)[:, :, None, None]
    draft.drop(part.section, "connections", "training", "the other weights are 0 now, and free to learn")


def _per_channel(near: Part, scales: np.ndarray, biases: np.ndarray, padding: int = 0, **keys: object) -> Part:
    """A convolution that scales and shifts each channel. pjreddie cannot pad one of size 1."""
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
    draft.finish_with(part, _per_channel(part, scales, biases, 0, activation=layer.activation, **rate))
    for key in ("trainable", "activation"):
        draft.drop(part.section, key, "nothing", "a new depthwise [convolutional] follows")


def _input_layer(draft: Draft) -> None:
    net, first = draft.model.options, draft.parts[0]
    if (net.input_padding, set(net.input_scale), set(net.input_shift)) == (0, {1}, {0}) or not net.channels:
        return
    scales, shifts = (np.broadcast_to(values, net.channels) for values in (net.input_scale, net.input_shift))
    draft.insert_before(
        first, _per_channel(first, scales, shifts, net.input_padding, activation="linear", learning_rate=0)
    )
    for key in ("input_padding", "input_scale", "input_shift"):
        draft.drop(draft.net, key, "nothing", "a new first [convolutional] does it, with the weights written here")
