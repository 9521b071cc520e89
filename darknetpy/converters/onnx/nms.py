"""The nodes that choose the final detections among all predictions, as `detect` does."""

from typing import NamedTuple

import numpy as np

from darknetpy.converters.onnx.builder import FLOAT, Value
from darknetpy.network.model import Model

MAX_PER_CLASS = (1 << 31) - 1  # NonMaxSuppression needs a limit.


class Found(NamedTuple):
    boxes: Value  # (detections, 4): centre x, centre y, width and height, as fractions of the image
    scores: Value
    classes: Value

    def at(self, indices: Value) -> "Found":
        return Found(*(each.at(indices) for each in self))

    def best_first(self) -> "Found":
        return self.at(self.scores.builder.order(self.scores))


def select(model: Model, boxes: Value, scores: Value) -> Found:
    """`boxes` and `scores` have a row for each prediction."""
    options, thresholds, integers = model.options, model.class_thresholds, boxes.integers
    best = scores.op("ReduceMax", axes=[1], keepdims=1)
    rows = best.reshape().op("Greater", thresholds.min()).where()
    boxes, scores, best = boxes.at(rows), scores.at(rows), best.at(rows)
    halves = boxes.slice(1, 2, 4) * 0.5
    overlap = (halves + 0.5 - (boxes.slice(1, 0, 2) - 0.5).op("Abs")).op("Min", halves)
    is_kept = scores.op("Greater", thresholds.min()).op("And", _smaller(overlap).op("Greater", 0))
    if options.nms and options.agnostic_nms:
        is_kept = is_kept.op("And", scores.op("Equal", best))
    kept, classes = is_kept.reshape().where(), integers(model.classes)
    found = Found(boxes.at(kept / classes), scores.reshape().at(kept), kept.op("Mod", classes)).best_first()
    if options.nms:
        *_, last = model.detector_heads.values()
        if last.distance_power is None:
            is_own = found.classes.op("Equal", integers(*range(model.classes)).reshape(1))
            found = _plain_nms(found, is_own.cast(FLOAT) * found.scores, options.nms)
        else:
            found = _distance_nms(found, options.nms, last.distance_power)
        if options.agnostic_nms:
            one_class = found.scores.op("Unsqueeze", integers(0))
            found = _plain_nms(found, one_class, max(options.agnostic_nms, options.nms))
    return found.at(found.scores.op("Greater", boxes.builder.constant(thresholds).at(found.classes)).where())


def _plain_nms(found: Found, scores_by_class: Value, iou_limit: float) -> Found:
    integers = found.boxes.integers
    boxes, scores = (each.op("Unsqueeze", integers(0)) for each in (found.boxes, scores_by_class))
    limits = integers(MAX_PER_CLASS), np.array([iou_limit]), np.zeros(1)
    kept = boxes.op("NonMaxSuppression", scores, *limits, center_point_box=1)
    return found.at(kept.slice(1, 2, 3).reshape()).best_first()


def _distance_nms(found: Found, limit: float, power: float) -> Found:
    """ONNX has no DIoU-NMS, so a loop keeps the best box that is left, and drops its rivals."""

    def step(left: Value) -> tuple[Value, Value]:
        first, rest = left.item(0), left.slice(0, 1, MAX_PER_CLASS)
        a, b = found.boxes.at(first), found.boxes.at(rest)
        offset, a_sides, b_sides = (a.slice(1, 0, 2) - b.slice(1, 0, 2)).op("Abs"), a.slice(1, 2, 4), b.slice(1, 2, 4)
        overlap = ((a_sides + b_sides) * 0.5 - offset).op("Min", a_sides, b_sides).op("Max", 0)
        enclosing, shared = a_sides + b_sides - overlap, _area(overlap)
        penalty = ((offset * offset).sum(1) / (enclosing * enclosing).sum(1)).op("Pow", power)
        is_close = (shared / (_area(a_sides) + _area(b_sides) - shared) - penalty).op("Greater", limit).reshape()
        is_rival = is_close.op("And", found.classes.at(rest).op("Equal", found.classes.at(first)))
        return rest.at(is_rival.op("Not").where()), first

    return found.at(found.boxes.builder.consume(found.scores.op("Greater", -1).where(), step))


def _area(sides: Value) -> Value:
    return sides.slice(1, 0, 1) * sides.slice(1, 1, 2)


def _smaller(sides: Value) -> Value:
    return sides.slice(1, 0, 1).op("Min", sides.slice(1, 1, 2))
