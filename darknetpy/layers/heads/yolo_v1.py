"""[detection]: the head of YOLOv1."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import Softmax
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.assign import cells_of
from darknetpy.layers.heads.base import (
    MAX_ANCHORS,
    MAX_CLASSES,
    Candidates,
    DetectorHead,
    LossContext,
    Size,
    sum_of_squares,
)
from darknetpy.layers.heads.targets import Targets, ground_truth_of
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Source, option

RANDOM_UNTIL = 64000  # images
SMALL_AREA = 0.1


@register("detection")
@dataclass(frozen=True, kw_only=True)
class YoloV1(DetectorHead):
    """YOLOv1's head. Its input is three blocks: the classes of every cell, then the confidences, then the boxes.

    A cell learns one object, the first listed.
    """

    size_key: ClassVar[str] = "output"
    takes_vector = True
    ignored = ("reorg",)

    classes: int = option(1, "Number of classes", minimum=1, maximum=MAX_CLASSES)
    side: int = option(7, "Cells along each side", minimum=1)
    num: int = option(1, "Boxes in each cell", minimum=1, maximum=MAX_ANCHORS)
    coords: int = option(1, "Must be set to 4")
    softmax: bool = option(False, "Apply a softmax to each cell's classes")
    sqrt: bool = option(False, "The net predicts the square roots of width and height")
    rescore: bool = option(False, "The confidence learns the IoU, not 1")
    forced: bool = option(False, "Box 1 learns objects under a tenth of the image, and box 0 the others")
    random: float = option(0.0, "A random box learns each object, for the first 64,000 images", minimum=0)
    coord_scale: float = option(1.0, "Weight of the box")
    object_scale: float = option(1.0, "Weight of the confidence of a box that has an object")
    noobject_scale: float = option(1.0, "Weight of the other confidences")
    class_scale: float = option(1.0, "Weight of the classes")

    @property
    def multiscale(self) -> float:
        return 0.0

    def inputs_needed(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.num)

    def resolve(self, source: Source, net: NetOptions) -> "YoloV1":
        for key in ("joint", "objectness", "background"):
            if source.section.get(key):
                raise source.error(key, f"{key} marks the [detection] of early 2015, another head; use a later model")
        if self.coords != 4:
            raise source.error("coords", f"a box has 4 coords, not {self.coords}; set coords=4")
        if self.forced and self.num < 2:
            raise source.error("forced", "forced chooses between two boxes; set num=2, or remove forced")
        return self

    def forward(self, context: Context) -> Tensor:
        x, side = context.input, self.side
        formula = (
            f"side {side}, num {self.num} and {self.classes} classes need {side}x{side}x({self.classes}+5x{self.num})"
        )
        self._check_feeder(context, x.shape.size, formula)
        return context.graph.apply(Softmax(x.shape, (self.classes,) * side**2), x) if self.softmax else x

    def _blocks(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views by image and cell: the classes, the confidences, and four numbers for each box."""
        batch, cells = len(rows), self.side**2
        classes, confidences, boxes = np.split(rows, [cells * self.classes, cells * (self.classes + self.num)], axis=1)
        return (
            classes.reshape(batch, cells, -1),
            confidences.reshape(batch, cells, -1),
            boxes.reshape(batch, cells, -1, 4),
        )

    def _boxes_in_cell(self, predicted: np.ndarray) -> np.ndarray:
        """Boxes as fractions of the image, with their centres counted from the cell's corner."""
        sizes = predicted[..., 2:]
        return np.concatenate([predicted[..., :2] / self.side, sizes**2 if self.sqrt else sizes], axis=-1)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float) -> Candidates:
        classes, confidences, predicted = self._blocks(output.reshape(len(output), -1))
        scores = confidences[..., None] * classes[:, :, None]
        image, cell, anchor, class_id = found = np.nonzero(scores > thresh)
        box = self._boxes_in_cell(predicted[image, cell, anchor])
        box[:, :2] += np.stack([cell % self.side, cell // self.side], axis=1) / self.side
        return Candidates(image, class_id, scores[found], box)

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        rows = output.reshape(len(output), -1)
        gradient = np.zeros(rows.shape, rows.dtype)
        classes, confidences, predicted = self._blocks(rows)
        d_classes, d_confidences, d_predicted = self._blocks(gradient)
        cells, class_id, target = self._objects(truths)

        truth = target / np.array([self.side, self.side, 1, 1], target.dtype)
        boxes = self._boxes_in_cell(predicted[cells])
        iou = box_iou(boxes, truth[:, None])
        chosen = self._responsible(boxes, truth, iou, context)
        slots = (*cells, chosen)

        d_classes[cells] = self.class_scale * (classes[cells] - (class_id[:, None] == np.arange(self.classes)))
        d_confidences[:] = self.noobject_scale * confidences
        confidence = iou[np.arange(len(iou)), chosen] if self.rescore else 1
        d_confidences[slots] = self.object_scale * (confidences[slots] - confidence)
        if self.sqrt:
            target[:, 2:] **= 0.5
        d_predicted[slots] = self.coord_scale * (predicted[slots] - target)
        return sum_of_squares(gradient), gradient.reshape(output.shape)

    def _objects(self, truths: Targets) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        """The (image, cell) that hold an object, its class, and its box with the centre as a fraction of the cell."""
        image, class_id, box = ground_truth_of(truths, self.classes)
        row, column = cells_of(box[:, :2], self.side, self.side)
        box[:, :2] = box[:, :2] * self.side - np.stack([column, row], axis=1)
        cell = row * self.side + column
        _, first = np.unique(image * self.side**2 + cell, return_index=True)
        return (image[first], cell[first]), class_id[first], box[first]

    def _responsible(self, boxes: np.ndarray, truth: np.ndarray, iou: np.ndarray, context: LossContext) -> np.ndarray:
        if self.random and context.seen < RANDOM_UNTIL:
            return context.rng.integers(self.num, size=len(truth))
        if self.forced:
            return (truth[:, 2] * truth[:, 3] < SMALL_AREA).astype(np.intp)
        nearest = np.square(boxes - truth[:, None]).sum(axis=2).argmin(axis=1)
        return np.where(iou.max(axis=1) > 0, iou.argmax(axis=1), nearest)
