"""Rewrites the layers that the target fork expresses with other keys, or with several layers."""

from darknetpy.converters.draft import Draft, Part, new_part, route_to
from darknetpy.converters.forks.keys import check_sections
from darknetpy.graph.graph import ceil_div
from darknetpy.layers.convolutional import Convolutional
from darknetpy.layers.heads.region import Region
from darknetpy.layers.options import Dialect
from darknetpy.layers.pooling import MaxPool
from darknetpy.layers.recurrent import Crnn, Rnn
from darknetpy.layers.shortcut import Shortcut

NO_EFFECT = "it has no effect here"


def rewrite(draft: Draft, fork: Dialect, crossing: bool) -> None:
    """`crossing` is true if exactly one of the source and the target is pjreddie's fork."""
    for part in list(draft.parts):
        if part.layer.kind == "empty" and fork is not Dialect.ALEXEYAB and (previous := draft.before(part)):
            draft.record(part.section, None, "becomes a [route] to the layer before it", "nothing")
            draft.rename(part, "route", {}, carried=())
            part.links["layers"] = [previous]
    draft.rebuild()
    check_sections(draft, fork)
    for part in list(draft.parts):
        match layer := part.layer:
            case Convolutional():
                _convolution(draft, part, layer, fork, crossing)
            case MaxPool() if fork is Dialect.PJREDDIE:
                _maxpool(draft, part, layer)
            case Shortcut() if fork is Dialect.PJREDDIE:
                _chain_shortcut(draft, part, layer)
            case Shortcut():
                _newer_shortcut(draft, part, layer, fork)
            case Region() if crossing:
                _region(draft, part, layer)
            case Rnn():
                _rnn(draft, part, layer, fork)
            case Crnn():
                _crnn(draft, part, layer, fork)
            case _ if layer.kind == "batchnorm" and crossing and fork is Dialect.PJREDDIE:
                if part.arrays["biases"].any():
                    message = "pjreddie's [batchnorm] stores no biases, and these are not 0; add --fold-batchnorm"
                    raise draft.error(part.section, None, message)
                draft.record(part.section, None, "has no biases to learn in pjreddie", "training")
    draft.rebuild()


def _one_stride(draft: Draft, part: Part, layer: Convolutional | MaxPool) -> int | None:
    down, across = layer.stride_y or layer.stride, layer.stride_x or layer.stride
    if down != across:
        return None
    if layer.stride_x or layer.stride_y:
        draft.set(part.section, "stride", down, "nothing")
        for key in ("stride_x", "stride_y"):
            draft.drop(part.section, key, "nothing", "stride replaces it")
    return down


def _convolution(draft: Draft, part: Part, layer: Convolutional, fork: Dialect, crossing: bool) -> None:
    section = part.section
    if layer.xnor and layer.groups > 1 and crossing:
        if fork is not Dialect.PJREDDIE:
            raise draft.error(section, "groups", f"{fork} ignores groups with xnor=1; remove either and retrain")
        draft.drop(section, "groups", "nothing", "xnor=1 set it to 1")
    if fork is not Dialect.PJREDDIE:
        return
    if "share_index" in part.links:
        draft.unshare(part, "share_index")
    stride = _one_stride(draft, part, layer)
    if layer.size == 1:
        draft.drop(section, "dilation", "nothing", NO_EFFECT)
        if layer.padding and not layer.pad:
            raise draft.error(section, "padding", "pjreddie misreads a padded 1x1 convolution; remove it and retrain")
        if stride and stride > 1 and not layer.antialiasing:
            draft.insert_before(part, new_part("maxpool", part, size=1, stride=stride))
            draft.set(section, "stride", 1, "nothing", "pjreddie ignores a 1x1 stride, so a new [maxpool] takes it")


def _maxpool(draft: Draft, part: Part, layer: MaxPool) -> None:
    if (layer.stride_x or layer.stride_y) and not layer.size:
        draft.set(part.section, "size", layer.stride, "nothing")
    _one_stride(draft, part, layer)
    if not layer.maxpool_depth:
        draft.drop(part.section, "out_channels", "nothing", NO_EFFECT)


def _chain_shortcut(draft: Draft, part: Part, layer: Shortcut) -> None:
    if layer.weights_type != "none":
        return
    draft.drop(part.section, "weights_normalization", "nothing", NO_EFFECT)
    *others, last = part.links["from"]
    for source in others:
        link = new_part("shortcut", part, activation="linear")
        link.links["from"] = [source]
        draft.insert_before(part, link)
    if others:
        part.links["from"] = [last]
        draft.record(part.section, "from", f"becomes a chain of {len(others) + 1}, with one source each", "nothing")


def _newer_shortcut(draft: Draft, part: Part, layer: Shortcut, fork: Dialect) -> None:
    section, previous = part.section, draft.before(part)
    if layer.weights_type != "none" and layer.weights_normalization == "none" and fork is Dialect.ALEXEYAB:
        message = "alexeyab rejects weights_type without weights_normalization; add one and retrain, or convert"
        raise draft.error(section, "weights_type", f"{message} --to hank-ai")
    if layer.weights_type == "per_layer" and fork is Dialect.HANK_AI:
        draft.set(section, "weights_type", "per_feature", "nothing", "hank-ai knows only this name")
    sources, detours = part.links["from"], list[Part]()
    for position, source in enumerate(sources):
        own, other = part.shape, source.shape
        if own[1:] != other[1:]:
            step = other.w // own.w
            if not step or (ceil_div(other.h, step), ceil_div(other.w, step)) != own[1:]:
                message = f"{fork} adds only maps of one size, and no pool makes {other} into {own}"
                raise draft.error(section, "from", f"{message}; change --size, or convert --to pjreddie")
            detours += [route_to(source, part), new_part("maxpool", part, size=1, stride=step)]
            draft.record(section, "from", f"reads its larger source through a new [maxpool], for {fork}", "nothing")
        elif own.c != other.c and source.input == own and source.layer.kind != "route":
            detours.append(route_to(source, part))  # their CPU code confuses a source's input and output shapes
            draft.record(section, "from", f"reads its source through a new [route], or {fork} misreads it", "nothing")
        else:
            continue
        sources[position] = detours[-1]
    if detours and previous:
        draft.insert_before(part, *detours, route_to(previous, part))


def _region(draft: Draft, part: Part, layer: Region) -> None:
    if layer.tree:
        draft.record(part.section, "tree", "the forks pick and score a tree's class in other ways", "inference")
    elif not layer.softmax:
        message = "without softmax=1, classes are logistic in pjreddie and raw in the other forks; set it and retrain"
        raise draft.error(part.section, "softmax", f"{message}, or convert --to yolov3 first")


def _rnn(draft: Draft, part: Part, layer: Rnn, fork: Dialect) -> None:
    hidden = len(part.arrays["self.biases"])
    if fork is not Dialect.PJREDDIE:
        draft.set(part.section, "hidden", hidden, "nothing", f"{fork} does not take it from output")
    elif hidden == layer.output:
        draft.drop(part.section, "hidden", "nothing", "pjreddie takes it from output")


def _crnn(draft: Draft, part: Part, layer: Crnn, fork: Dialect) -> None:
    section, is_pjreddie = part.section, fork is Dialect.PJREDDIE
    for name, block in (("output", "output"), ("hidden", "self")):
        old, new = (name, f"{name}_filters") if is_pjreddie else (f"{name}_filters", name)
        draft.set(section, new, len(part.arrays[f"{block}.biases"]), "nothing")
        draft.drop(section, old, "nothing", f"{fork} calls it {new}")
    if is_pjreddie:
        for key in ("pad", "padding"):
            draft.drop(section, key, "nothing", "pjreddie always pads")
    else:
        draft.set(section, "pad", 1, "nothing")
