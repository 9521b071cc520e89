"""The sections and keys that nets from Caffe have, in the cases where a layer of C Darknet does the same."""

from darknetpy.convert.draft import Draft, Part
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.eltwise import Eltwise
from darknetpy.layers.options import Dialect
from darknetpy.layers.parts import pair
from darknetpy.layers.pooling import PaddedPooling
from darknetpy.layers.reshape import Reshaping
from darknetpy.layers.scale import Scale

SLOPES = {0.1: "leaky", 0.01: "relie"}


def rewrite(draft: Draft, fork: Dialect) -> None:
    for part in draft.parts:
        for key in part.links.keys() & {"weights_from", "biases_from"}:
            draft.unshare(part, key)
        if getattr(part.layer, "activation", "") == "relu" and (name := SLOPES.get(part.layer.negative_slope)):
            draft.set(part.section, "activation", name, "nothing")
            draft.drop(part.section, "negative_slope", "nothing", f"{name} has this slope")
    draft.settle()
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
            case Reshaping() if following and _reads_a_list(following) and not draft.readers(part):
                if previous := draft.before(part):
                    _become(draft, part, "route")
                    part.links["layers"] = [previous]
            case _ if layer.kind in ("softmax_loss", "axis_softmax") and _is_one_softmax(part):
                _become(draft, part, "softmax")
    draft.settle()


def _reads_a_list(part: Part) -> bool:
    return part.layer.kind == "connected" and getattr(part.layer, "axis", 1) == 1


def _is_one_softmax(part: Part) -> bool:
    return part.shape[1:] == (1, 1) and getattr(part.layer, "axis", 1) == 1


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
            draft.drop(part.section, key, "nothing", "size and padding say the same")


def _pool(draft: Draft, part: Part, layer: PaddedPooling, fork: Dialect) -> None:
    """Darknet's padding is the total of both sides, and an odd one has its spare cell at the end."""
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
