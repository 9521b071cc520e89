"""Converts a detector's heads to another YOLO version. The backbone does not change."""

from collections.abc import Mapping

import numpy as np

from darknetpy.converters import forks
from darknetpy.converters.draft import Draft, Part, new_part
from darknetpy.converters.edits import NEW, named, prediction_layer_of, take_rows
from darknetpy.converters.forks.spelling import decimal
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import ceil_div
from darknetpy.layers.base import LAYERS, Layer
from darknetpy.layers.heads.anchor_free import AnchorFree
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.heads.base import DetectorHead
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.options import Dialect, keys_of

VERSIONS = ("yolov1", "yolov2", "yolov3", "yolov4")
V1_SIDE, V1_FILTERS = 7, 256
V1_KEYS = {"num": 2, "coords": 4, "sqrt": 1, "rescore": 1, "coord_scale": 2, "noobject_scale": 0.5}
V2_KEYS = {"coords": 4, "softmax": 1, "bias_match": 1, "thresh": 0.6, "object_scale": 5}
V3_KEYS = {"ignore_thresh": 0.7, "truth_thresh": 1}
V4_KEYS = {"iou_loss": "ciou", "iou_normalizer": 0.07}
READ_BY_V3 = ("classes", "num", "mask", "anchors", "max", "jitter", "random", "map", *V3_KEYS)
DECODING_KEYS = ("scale_x_y", "new_coords", "nms_kind", "beta_nms")
STOCK_ANCHORS = np.array([(0.08, 0.09), (0.26, 0.34), (0.72, 0.39), (0.51, 0.87), (0.9, 0.8)])  # of the input
NEW_OBJECTNESS_BIAS = -4.0  # so that untrained anchors detect almost nothing


def to_version(draft: Draft, version: str) -> None:
    if not draft.model.is_detector:
        raise DarknetError("this net has no detection head to rewrite; start from a YOLO cfg", draft.path)
    if any(isinstance(head, AnchorFree) for head in draft.model.detector_heads.values()):
        raise DarknetError(f"an [anchor_free] head has no {version} form; export it with --to onnx", draft.path)
    if version == "yolov4" and draft.model.options.dialect is Dialect.PJREDDIE:
        forks.to_fork(draft, Dialect.ALEXEYAB)  # pjreddie's fork has no IoU losses
    if version in ("yolov1", "yolov2"):
        _keep_coarsest_head(draft)
    changes = len(draft.report.changes)
    for part in [draft.parts[index] for index in draft.model.detector_heads]:
        if version == "yolov1":
            _to_v1(draft, part)
        elif version == "yolov2":
            _to_v2(draft, part)
        else:
            _to_v3_or_v4(draft, part, version)
    draft.rebuild()
    if len(draft.report.changes) == changes:
        draft.note(f"The head is that of {version} already.")


def _keep_coarsest_head(draft: Draft) -> None:
    """Remove every head but the coarsest, with the layers that only those heads use."""
    heads = [draft.parts[index] for index in draft.model.detector_heads]
    if len(heads) == 1:
        return
    head = min(heads, key=lambda part: part.shape.h * part.shape.w)
    needed = {head}
    for index, part in reversed(list(enumerate(draft.parts))):
        if part in needed:
            needed.update(part.links.get("layers", ()), part.links.get("from", ()))
            needed.update([draft.parts[index - 1]] if index and part.layer.kind != "route" else [])
    for other in heads:
        if other is not head and other in needed:
            raise draft.error(other.section, None, "another head reads this one; route around it, then convert")
        if other is not head:
            draft.record(other.section, None, "removed, with the layers that serve only it", "inference")
    draft.remove(part for part in draft.parts if part not in needed)
    draft.rebuild()


def _to_v1(draft: Draft, part: Part) -> None:
    if part.layer.kind == "detection":
        return
    prediction_layer = prediction_layer_of(draft, part)
    channels, rows, columns = prediction_layer.input
    added = []
    while max(rows, columns) > V1_SIDE or channels > V1_FILTERS:  # or the next layer would take gigabytes
        stride = 2 if max(rows, columns) > V1_SIDE else 1
        keys = {"filters": min(channels, V1_FILTERS), "size": 3, "stride": stride, "pad": 1, "batch_normalize": 1}
        added.append(new_part("convolutional", prediction_layer, **keys, activation="leaky"))
        channels, rows, columns = keys["filters"], ceil_div(rows, stride), ceil_div(columns, stride)
    side, classes = max(rows, columns), _head(part).classes
    outputs = side**2 * (classes + 5 * int(V1_KEYS["num"]))
    # Each output sums thousands of inputs, so it starts near zero and moves in small steps.
    slow_start = {"init_scale": 0.01, "learning_rate": 0.15}
    added.append(new_part("connected", prediction_layer, output=outputs, activation="linear", **slow_start))
    _replace_tail(draft, prediction_layer, part, added)
    _rename(draft, part, "detection", {"side": side, **V1_KEYS}, carried=("classes", "jitter", "max"))
    draft.rebuild()
    draft.needs_training(f"the new {named(draft, added)}; the net finds nothing until then")


def _to_v2(draft: Draft, part: Part) -> None:
    if part.layer.kind == "region":
        return
    if isinstance(head := part.layer, YoloBase):
        _plain_decoding(draft, part)
        prediction_layer, anchors = prediction_layer_of(draft, part), head.anchor_sizes / _input_size(draft)
        if head.own_anchors != tuple(range(head.num)):  # one head must now cover every size
            rows = np.full((head.num, head.classes + 5), NEW)
            rows[list(head.own_anchors)] = np.arange(len(head.own_anchors) * rows.shape[1]).reshape(-1, rows.shape[1])
            take_rows(draft, prediction_layer, rows.ravel())
            if "biases" in prediction_layer.arrays:
                prediction_layer.arrays["biases"].reshape(rows.shape)[rows[:, 0] == NEW, 4] = NEW_OBJECTNESS_BIAS
            part.kept_anchors = part.kept_anchors and head.own_anchors
            draft.needs_training(f"{named(draft, [prediction_layer])}, for the anchors that other heads had")
        draft.needs_training("the class scores, which now pass through a softmax")
        grid = part.shape
    else:
        anchors, grid = STOCK_ANCHORS, _replace_v1_tail(draft, part).input
    keys = {"num": len(anchors), "anchors": _listed(anchors * (grid.w, grid.h)), **V2_KEYS}
    _rename(draft, part, "region", keys)


def _to_v3_or_v4(draft: Draft, part: Part, version: str) -> None:
    head, section = part.layer, part.section
    if isinstance(head, YoloBase):
        if version == "yolov3" or head.kind != "yolo":
            _plain_decoding(draft, part)
    else:
        if isinstance(head, AnchoredHead):
            anchors = head.anchor_sizes / (part.shape.w, part.shape.h)
            draft.needs_training("the class scores, which are now separate probabilities; the boxes are kept")
        else:
            anchors = STOCK_ANCHORS
            _replace_v1_tail(draft, part)
        mask = ",".join(map(str, range(len(anchors))))
        keys = {"num": len(anchors), "mask": mask, "anchors": _listed(anchors * _input_size(draft)), **V3_KEYS}
        _rename(draft, part, "yolo", keys)
    if version == "yolov3":
        for key in sorted(keys_of(LAYERS["yolo"]).keys() - keys_of(Layer).keys() - set(READ_BY_V3)):
            draft.drop(section, key, "inference" if key in DECODING_KEYS else "training", "YOLOv3 has no such key")
    elif getattr(head, "iou_loss", "mse") == "mse":
        for key, value in V4_KEYS.items():
            draft.set(section, key, value, "training", "YOLOv4's loss")
        if not section.get("scale_x_y"):
            draft.set(section, "scale_x_y", "1.0", "nothing", "YOLOv4 has 1.05, which would move trained boxes")
        if isinstance(head, YoloBase) and head.kind == "yolo":
            draft.note("Nothing must be retrained. For new training, set scale_x_y=1.05 and nms_kind=greedynms.")


def _plain_decoding(draft: Draft, part: Part) -> None:
    """Make the head decode its inputs as YOLOv3 does."""
    head = part.layer
    assert isinstance(head, YoloBase)
    if head.kind != "yolo":
        rows = np.arange(part.shape.c).reshape(len(head.own_anchors), -1)
        take_rows(draft, prediction_layer_of(draft, part), np.hstack([rows[:, head.coordinates], rows[:, 8:]]).ravel())
        _rename(draft, part, "yolo", {}, carried=(*READ_BY_V3, *V4_KEYS))
        draft.needs_training("the scores, which no longer include the boxes' deviations")
        draft.rebuild()
    if new_coords := getattr(head, "new_coords", False):
        prediction_layer = prediction_layer_of(draft, part)
        draft.set(prediction_layer.section, "activation", "linear", "inference", "the head now applies the sigmoid")
        prediction_layer.altered = True
    if new_coords or head.scale_x_y != 1 or getattr(head, "yolo_point", "center") != "center":
        part.altered, part.kept_anchors = True, None
        draft.needs_training("the boxes, briefly: every weight is kept, but they are now decoded as in YOLOv3")


def _replace_v1_tail(draft: Draft, part: Part) -> Part:
    """Replace YOLOv1's fully connected and local layers with one convolution, and return it."""
    first = prediction_layer_of(draft, part)
    while (earlier := draft.before(first)) and earlier.layer.kind in ("connected", "local", "dropout"):
        first = earlier
    filters = len(STOCK_ANCHORS) * (_head(part).classes + 5)
    prediction_layer = new_part("convolutional", first, filters=filters, size=1, stride=1, pad=1, activation="linear")
    prediction_layer.input = first.input
    _replace_tail(draft, first, part, [prediction_layer])
    draft.needs_training(f"the new {named(draft, [prediction_layer])}; the net finds nothing until then")
    return prediction_layer


def _replace_tail(draft: Draft, first: Part, head: Part, added: list[Part]) -> None:
    gone = draft.parts[draft.parts.index(first) : draft.parts.index(head)]
    for part in gone:
        for reader in draft.readers(part):
            raise draft.error(reader.section, None, "this reads a layer that the new head replaces; remove it first")
        draft.record(part.section, None, "removed: it fed the old head", "inference")
    for part in added:
        part.altered = True
        draft.record(part.section, None, "added, to feed the new head", "inference")
    draft.remove(gone)
    draft.insert_before(head, *added)
    head.kept_anchors = None


def _rename(draft: Draft, part: Part, kind: str, keys: Mapping[str, object], carried: tuple[str, ...] = ()) -> None:
    """Change the head's kind. Only `carried` keys stay, since `softmax` and `random` differ in meaning by head."""
    section, head = part.section, _head(part)
    if not carried:
        carried = ("classes", "jitter", "max", *(("random", "map") if isinstance(head, AnchoredHead) else ()))
    unit = "cells" if kind == "region" else "pixels"
    anchors = f", with anchors={keys['anchors']} in {unit}" if "anchors" in keys else ""
    draft.record(section, None, f"becomes [{kind}]{anchors}", "inference")
    draft.rename(part, kind, {"classes": head.classes, **keys}, carried)
    part.altered = True


def _head(part: Part) -> DetectorHead:
    assert isinstance(part.layer, DetectorHead)
    return part.layer


def _input_size(draft: Draft) -> np.ndarray:
    return np.array([draft.model.input_shape.w, draft.model.input_shape.h], np.float64)


def _listed(anchors: np.ndarray) -> str:
    return ", ".join(",".join(decimal(float(f"{side:.6g}")) for side in pair) for pair in anchors)
