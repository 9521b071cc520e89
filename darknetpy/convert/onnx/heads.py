"""Decoding in ONNX: from a detector head's output to boxes and scores, ordered by row, column and anchor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darknetpy.convert.onnx.builder import Value, concatenate
from darknetpy.formats.tree import Tree
from darknetpy.graph.graph import Shape
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.heads.base import DetectorHead, Size
from darknetpy.layers.heads.gaussian_yolo import POINTS, GaussianYolo
from darknetpy.layers.heads.region import Region
from darknetpy.layers.heads.yolo import Yolo
from darknetpy.layers.heads.yolo_v1 import YoloV1

CLASSFIX_OBJECTNESS = 0.5  # under classfix=-1, a box needs more than this


class Decoded(NamedTuple):
    boxes: Value  # (batch, slots, 4): centre x, centre y, width and height, as fractions of the input
    scores: Value  # (batch, slots, classes)
    slots: int


def _cells(rows: int, columns: int, anchors: int) -> np.ndarray:
    """The column and row of each slot."""
    row, column, _ = np.indices((rows, columns, anchors)).reshape(3, 1, -1)
    return np.stack([column, row], axis=-1)


class _Entries:
    """An anchored head's output as a row for each slot."""

    def __init__(self, head: AnchoredHead, y: Value, shape: Shape, input_size: Size) -> None:
        self.grid = head.grid(np.empty((0, *shape)), input_size)
        self.count = shape.h * shape.w * len(head.own_anchors)
        self.rows = y.transpose(0, 2, 3, 1).reshape(self.count, shape.size // self.count)
        self.objectness = self.rows.slice(2, head.objectness, head.objectness + 1)
        self.classes = self.rows.slice(2, head.objectness + 1, head.objectness + 1 + head.classes)
        x, _, w, _ = coordinates = range(head.objectness)[head.coordinates]
        self.sides = self.rows.slice(2, w, head.objectness, coordinates.step)
        in_cell = self.rows.slice(2, x, w, coordinates.step)
        self.points = (in_cell + _cells(shape.h, shape.w, len(head.own_anchors))) / np.array([[[shape.w, shape.h]]])

    def decoded(self, growth: Value, scores: Value, point: float = 0) -> Decoded:
        """`growth` is in anchors. `point` is how far x and y lie from the centre, in widths and heights."""
        sides = growth * np.tile(self.grid.anchors, (1, self.grid.rows * self.grid.columns, 1))
        centres = self.points - sides * point if point else self.points
        return Decoded(concatenate([centres, sides], axis=2), scores, self.count)


def _yolo(head: Yolo, y: Value, shape: Shape, input_size: Size) -> Decoded:
    entries = _Entries(head, y, shape, input_size)
    growth = entries.sides * entries.sides * 4 if head.new_coords else entries.sides.op("Exp")
    return entries.decoded(growth, entries.classes * entries.objectness)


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
    """Each round doubles the length of path that a node has multiplied. A 1 after the classes is above every root."""
    count = len(tree.parents)
    products = classes.pad((0, 0, 0), (0, 0, 1)) + (np.arange(count + 1) == count)[None, None]
    above = np.array([*tree.parents, -1]) % (count + 1)
    while (above < count).any():
        products *= products.take(2, above, count + 1)
        above = above[above]
    return products.slice(2, 0, count)


def _detection(head: YoloV1, y: Value, shape: Shape, input_size: Size) -> Decoded:
    cells, flat = head.side**2, y.reshape(shape.size)
    slots, classes_end, confidences_end = cells * head.num, cells * head.classes, cells * (head.classes + head.num)
    classes = flat.slice(1, 0, classes_end).reshape(cells, 1, head.classes)
    confidences = flat.slice(1, classes_end, confidences_end).reshape(cells, head.num, 1)
    predicted = flat.slice(1, confidences_end, shape.size).reshape(slots, 4)
    centres, sides = (predicted.slice(2, 0, 2) + _cells(head.side, head.side, head.num)), predicted.slice(2, 2, 4)
    boxes = concatenate([centres / head.side, sides * sides if head.sqrt else sides], axis=2)
    return Decoded(boxes, (confidences * classes).reshape(slots, head.classes), slots)


DECODERS: dict[type[DetectorHead], Callable[[Any, Value, Shape, Size], Decoded]] = {
    YoloV1: _detection,
    Region: _region,
    Yolo: _yolo,
    GaussianYolo: _gaussian_yolo,
}
