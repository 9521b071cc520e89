"""The edits behind --layers, --size and --classes."""

import numpy as np

from darknetpy.converters.draft import Draft, Part
from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg
from darknetpy.formats.weights import Header
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import DetectorHead
from darknetpy.layers.options import Dialect, Source, parse_options
from darknetpy.network.model import MAX_PARAMETERS
from darknetpy.network.weights import matching_rows

NEW = -1  # a row that has no counterpart in the source
SIZE_KEYS = {"convolutional": "filters", "connected": "output"}
PASS_THROUGH_KINDS = ("dropout", "activation", "empty")
PER_CLASS_KEYS = ("counters_per_class", "tree", "map")


def keep_layers(draft: Draft, count: int) -> None:
    if count > len(draft.parts):
        raise DarknetError(f"the net has {len(draft.parts)} layers; give --layers that many or fewer", draft.path)
    if gone := draft.parts[count:]:
        draft.record(gone[0].section, None, f"and all later layers removed: {count} layers remain", "inference")
        draft.remove(gone)
        draft.rebuild()
    if draft.header:
        draft.header = Header(draft.header.version, 0)
        draft.note("model.weights is a backbone: give it to `train --weights` with a cfg that starts with its layers.")


def resize(draft: Draft, width: int, height: int) -> None:
    old, net = draft.model.options, draft.net
    if not old.width * old.height * old.channels:
        raise draft.error(net, "inputs", "this net's input is not an image; leave out --size, and edit inputs")
    draft.set(net, "width", width, "inference")
    draft.set(net, "height", height, "inference")
    draft.drop(net, "inputs", "nothing", "it follows from the size")
    for key in filter(net.get, ("min_crop", "max_crop")):
        draft.set(net, key, round(getattr(old, key) * width / old.width), "training", "scaled with the input")
    first = draft.parts[0]
    if first.layer.kind == "crop" and (width, height) != (old.width, old.height):
        _, rows, columns = first.shape
        draft.set(first.section, "crop_width", max(columns * width // old.width, 1), "inference")
        draft.set(first.section, "crop_height", max(rows * height // old.height, 1), "inference")
        first.altered = True
    if lost := draft.rebuild():
        draft.needs_training(f"{named(draft, lost)}, whose weights fit only the old size and were reinitialized")
    for part in draft.parts:
        part.kept_anchors = None if lost or first.altered else part.kept_anchors
        if part.kept_anchors:
            draft.note("The anchors stay as they are: the weights were trained for these sizes in pixels.")


def set_classes(draft: Draft, classes: int) -> None:
    model = draft.model
    if not model.heads:
        raise DarknetError("this net has no head, so it has no classes; leave out --classes", draft.path)
    heads = [draft.parts[index] for index, head in model.detector_heads.items() if head.classes != classes]
    if model.is_detector:
        prediction_layers = [_set_detector_classes(draft, head, classes) for head in heads]
        what = "the classes; the filters for boxes and objectness are kept"
    else:
        prediction_layers = [] if model.classes == classes else [_set_classifier_classes(draft, classes)]
        heads, what = [draft.parts[index] for index in model.heads], "its weights were reinitialized"
    if not prediction_layers:
        draft.note(f"The net has {classes} classes already.")
        return
    for head in heads:
        for key in PER_CLASS_KEYS:
            draft.drop(head.section, key, "inference" if key == "tree" else "training", "it describes other classes")
    draft.rebuild()
    if draft.model.classes != classes:
        raise _not_resizable(draft, prediction_layers[0])
    draft.needs_training(f"{named(draft, prediction_layers)}: {what}")


def _set_detector_classes(draft: Draft, part: Part, classes: int) -> Part:
    head, prediction_layer = part.layer, prediction_layer_of(draft, part)
    assert isinstance(head, DetectorHead)
    _check_rows(draft, prediction_layer, head.inputs_needed(classes))
    rows = matching_rows(head.row_classes(classes), head.row_classes(head.classes), {})
    take_rows(draft, prediction_layer, rows)
    draft.set(part.section, "classes", classes, "inference")
    if part.section.get("tree") and part.layer.kind == "region":
        draft.set(part.section, "softmax", 1, "inference", "the new classes have no tree")
    return prediction_layer


def _set_classifier_classes(draft: Draft, classes: int) -> Part:
    prediction_layer = draft.parts[draft.model.prediction_layer(len(draft.parts)) or 0]
    if prediction_layer.layer.kind not in SIZE_KEYS or prediction_layer.shape.c != draft.model.classes:
        raise _not_resizable(draft, prediction_layer)
    _check_rows(draft, prediction_layer, classes)
    take_rows(draft, prediction_layer, np.full(classes, NEW))
    return prediction_layer


def _not_resizable(draft: Draft, part: Part) -> DarknetError:
    advice = "end the net with [connected], or with [convolutional] and [avgpool]"
    return draft.error(part.section, None, f"this layer does not give one output for each class; {advice}")


def prediction_layer_of(draft: Draft, head: Part) -> Part:
    """Return the layer that has one filter, or one output, for each number that the head reads."""
    part = draft.before(head)
    while part and part.layer.kind in PASS_THROUGH_KINDS:
        part = draft.before(part)
    assert isinstance(head.layer, DetectorHead)
    key = head.layer.size_key
    if not part or SIZE_KEYS.get(part.layer.kind) != key or getattr(part.layer, "groups", 1) > 1:
        kind = next(kind for kind in SIZE_KEYS if SIZE_KEYS[kind] == key)
        message = f"the layer before this head cannot be resized; put a [{kind}] without groups there"
        raise draft.error(head.section, None, message)
    return part


def _check_rows(draft: Draft, part: Part, count: int) -> None:
    if count * max((array[0].size for array in part.arrays.values()), default=1) > MAX_PARAMETERS:
        message = f"this layer would have over {MAX_PARAMETERS:,} parameters, the limit; use fewer classes"
        raise draft.error(part.section, None, message)


def take_rows(draft: Draft, part: Part, rows: np.ndarray) -> None:
    """Rebuild a layer from the given rows (filters) of its weights. A NEW row starts near zero."""
    rng, is_new = np.random.default_rng(0), rows == NEW
    for name, array in part.arrays.items():
        part.arrays[name] = taken = array[rows]
        noise = 0.1 * array[0].size ** -0.5 * rng.standard_normal((is_new.sum(), *array.shape[1:]), np.float32)
        taken[is_new] = noise if name == "weights" else name in ("scales", "rolling_variance")
    draft.set(part.section, SIZE_KEYS[part.layer.kind], len(rows), "inference", "to fit the head")
    part.altered = True


def named(draft: Draft, parts: list[Part]) -> str:
    numbers = [str(draft.parts.index(part)) for part in parts]
    return f"layers {', '.join(numbers)}" if numbers[1:] else f"layer {numbers[0]}"


def undo_class_edit(cfg: Cfg) -> None:
    """Restore `classes` where a user changed it but not the filters before it, which still match the weights."""
    for prediction_layer, section in zip(cfg.sections, cfg.sections[1:], strict=False):
        kind = LAYERS.get(section.name)
        if kind and issubclass(kind, DetectorHead) and (size := prediction_layer.get(kind.size_key) or "").isdecimal():
            head = parse_options(kind, Source(cfg.path, section, Warnings(cfg.path)), Dialect.ALEXEYAB)
            base = head.inputs_needed(0)
            classes, left_over = divmod(int(size[:12]) - base, head.inputs_needed(1) - base)
            if classes > 0 and not left_over and classes != head.classes:
                section.set("classes", str(classes))
