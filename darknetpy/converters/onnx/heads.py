"""Decode a detector head's output to boxes and scores in ONNX. Predictions are ordered by row, column and anchor."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from darknetpy.converters.onnx.builder import Operand, Value, concatenate
from darknetpy.formats.tree import Tree
from darknetpy.graph.graph import Shape
from darknetpy.layers.heads.anchor_free import AnchorFree
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.heads.base import DetectorHead, Size
from darknetpy.layers.heads.box_codes import EDGES, MAX_LOG_DISTANCE
from darknetpy.layers.heads.gaussian_yolo import POINTS, GaussianYolo
from darknetpy.layers.heads.region import Region
from darknetpy.layers.heads.yolo import Yolo
from darknetpy.layers.heads.yolo_v1 import YoloV1

CLASSFIX_OBJECTNESS = 0.5  # under classfix=-1, a box's objectness must exceed this


class Decoded(NamedTuple):
    boxes: Value  # (batch, predictions, 4): centre x, centre y, width and height, as fractions of the full input size
    scores: Value  # (batch, predictions, classes)
    predictions: int

    @classmethod
    def joined(cls, parts: Sequence["Decoded"]) -> "Decoded":
        boxes, scores, predictions = zip(*parts, strict=True)
        return cls(concatenate(boxes, axis=1), concatenate(scores, axis=1), sum(predictions))


def _cells(rows: int, columns: int, anchors: int) -> np.ndarray:
    """Return the grid column and row of each prediction."""
    row, column, _ = np.indices((rows, columns, anchors)).reshape(3, 1, -1)
    return np.stack([column, row], axis=-1)


def _for_own_cells(y: Value, shape: Shape, pairs: np.ndarray) -> Operand:
    """Of a pair of numbers for each prediction at the full input size, return those of the cells that `y` has."""
    if not y.builder.takes_smaller_inputs:
        return pairs
    grid = y.builder.constant(pairs.reshape(shape.h, shape.w, -1))
    own = grid.op("Slice", y.integers(0, 0), y.lengths(2, 4), y.integers(0, 1))
    return own.op("Reshape", y.integers(1, -1, 2))


class _Entries:
    """An anchor-based head's output, rearranged to one row per prediction."""

    def __init__(self, head: AnchoredHead, y: Value, shape: Shape, input_size: Size) -> None:
        anchors = head.grid((1, *shape), input_size).anchors
        self.anchors = _for_own_cells(y, shape, np.tile(anchors, (1, shape.h * shape.w, 1)))
        self.count = shape.h * shape.w * len(anchors)
        self.rows = y.transpose(0, 2, 3, 1).reshape(y.pixels(shape, len(anchors)), shape.size // self.count)
        self.objectness = self.rows.slice(2, head.objectness, head.objectness + 1)
        self.classes = self.rows.slice(2, head.objectness + 1, head.objectness + 1 + head.classes)
        x, _, w, _ = coordinates = range(head.objectness)[head.coordinates]
        self.sides = self.rows.slice(2, w, head.objectness, coordinates.step)
        in_cell = self.rows.slice(2, x, w, coordinates.step)
        cells = _for_own_cells(y, shape, _cells(shape.h, shape.w, len(anchors)))
        self.points = (in_cell + cells) / np.array([[[shape.w, shape.h]]])

    def decoded(self, scale: Value, scores: Value, point: float = 0) -> Decoded:
        """`scale` is the box size in anchor sizes. `point` is the offset of (x, y) from the centre, in box sizes."""
        sides = scale * self.anchors
        centres = self.points - sides * point if point else self.points
        return Decoded(concatenate([centres, sides], axis=2), scores, self.count)


def _yolo(head: Yolo, y: Value, shape: Shape, input_size: Size) -> Decoded:
    entries = _Entries(head, y, shape, input_size)
    scale = entries.sides * entries.sides * 4 if head.new_coords else entries.sides.op("Exp")
    return entries.decoded(scale, entries.classes * entries.objectness)


def _gaussian_yolo(head: GaussianYolo, y: Value, shape: Shape, input_size: Size) -> Decoded:
    entries = _Entries(head, y, shape, input_size)
    certainty = entries.rows.slice(2, 1, head.objectness, 2).sum(2) * -0.25 + 1
    scores = entries.classes * (entries.objectness * certainty)
    return entries.decoded(entries.sides.op("Exp"), scores, POINTS[head.yolo_point])


def _region(head: Region, y: Value, shape: Shape, input_size: Size) -> Decoded:
    entries = _Entries(head, y, shape, input_size)
    classes = _path_products(head.hierarchy, entries.classes) if head.hierarchy else entries.classes
    objectness = entries.objectness
    if head.classfix == -1:
        objectness *= objectness.above(CLASSFIX_OBJECTNESS)
    return entries.decoded(entries.sides.op("Exp"), classes * objectness)


def _path_products(tree: Tree, classes: Value) -> Value:
    """Multiply each class probability by those of its ancestors, doubling the path length in each round."""
    count = len(tree.parents)
    # An extra entry of 1 acts as the parent of every root.
    products = classes.pad((0, 0, 0), (0, 0, 1)) + (np.arange(count + 1) == count)[None, None]
    above = np.array([*tree.parents, -1]) % (count + 1)
    while (above < count).any():
        products *= products.take(2, above, count + 1)
        above = above[above]
    return products.slice(2, 0, count)


def _yolo_v1(head: YoloV1, y: Value, shape: Shape, input_size: Size) -> Decoded:
    cells, flat = head.side**2, y.reshape(shape.size)
    predictions, classes_end, confidences_end = (
        cells * head.num,
        cells * head.classes,
        cells * (head.classes + head.num),
    )
    classes = flat.slice(1, 0, classes_end).reshape(cells, 1, head.classes)
    confidences = flat.slice(1, classes_end, confidences_end).reshape(cells, head.num, 1)
    predicted = flat.slice(1, confidences_end, shape.size).reshape(predictions, 4)
    centres, sides = (predicted.slice(2, 0, 2) + _cells(head.side, head.side, head.num)), predicted.slice(2, 2, 4)
    boxes = concatenate([centres / head.side, sides * sides if head.sqrt else sides], axis=2)
    return Decoded(boxes, (confidences * classes).reshape(predictions, head.classes), predictions)


def _anchor_free(head: AnchorFree, y: Value, shape: Shape, input_size: Size) -> Decoded:
    cells = y.pixels(shape)
    rows = y.transpose(0, 2, 3, 1).reshape(cells, shape.c)
    count, corners = shape.c - head.classes - head.objectness, _for_own_cells(y, shape, _cells(shape.h, shape.w, 1))
    raw, scores = rows.slice(2, 0, count), rows.slice(2, shape.c - head.classes, shape.c)
    if head.box_code == "centre":
        centres, sides = raw.slice(2, 0, 2) + corners, raw.slice(2, 2, EDGES).op("Min", MAX_LOG_DISTANCE).op("Exp")
    else:
        if head.box_code == "log":
            raw = raw.op("Min", MAX_LOG_DISTANCE).op("Exp")
        elif head.box_code == "distribution":
            probabilities = raw.reshape(cells, EDGES, count // EDGES).op("Softmax", axis=3)
            raw = probabilities.op("MatMul", np.arange(count // EDGES)[:, None]).reshape(cells, EDGES)
        before, after = raw.slice(2, 0, 2), raw.slice(2, 2, EDGES)
        centres, sides = (after - before) * 0.5 + (corners + 0.5), before + after
    boxes = concatenate([centres, sides], axis=2) / np.array([[[shape.w, shape.h] * 2]])
    return Decoded(boxes, scores * rows.slice(2, count, count + 1) if head.objectness else scores, shape.h * shape.w)


DECODERS: dict[type[DetectorHead], Callable[[Any, Value, Shape, Size], Decoded]] = {
    YoloV1: _yolo_v1,
    AnchorFree: _anchor_free,
    Region: _region,
    Yolo: _yolo,
    GaussianYolo: _gaussian_yolo,
}
