"""[detection]: the head of YOLOv1."""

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
    best_above,
    sum_of_squares,
)
from darknetpy.layers.heads.targets import Targets, ground_truth_of
from darknetpy.layers.options import Dialect, Source, option

RANDOM_IMAGES = 64000  # images
SMALL_AREA = 0.1


@register("detection")
class YoloV1(DetectorHead):
    """The head of YOLOv1. Its input is three blocks: every cell's classes, then the confidences, then the boxes.

    Each cell is trained on one object: the first in the labels whose centre lies in it.
    """

    size_key: ClassVar[str] = "output"
    is_convolutional = False
    adam_learning_rate = 0.0003
    takes_vector = True
    ignored = ("reorg",)

    classes: int = option(1, "Number of classes", minimum=1, maximum=MAX_CLASSES)
    side: int = option(7, "Grid cells along each side", minimum=1)
    num: int = option(1, "Boxes predicted by each cell", minimum=1, maximum=MAX_ANCHORS)
    coords: int = option(1, "Must be set to 4")
    softmax: bool = option(False, "Apply a softmax to each cell's classes")
    sqrt: bool = option(False, "Predict the square roots of width and height")
    rescore: bool = option(False, "The confidence target is the IoU instead of 1")
    forced: bool = option(False, "Assign objects under a tenth of the image to box 1, and the rest to box 0")
    random: float = option(0.0, "Assign each object to a random box, for the first 64,000 images", minimum=0)
    coord_scale: float = option(1.0, "Weight of the box loss")
    object_scale: float = option(1.0, "Weight of the confidence loss of assigned boxes")
    noobject_scale: float = option(1.0, "Weight of the confidence loss of the background")
    class_scale: float = option(1.0, "Weight of the class loss")

    @property
    def multiscale(self) -> float:
        return 0.0

    def inputs_needed(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.num)

    def row_classes(self, classes: int) -> np.ndarray:
        cells = self.side**2
        return np.r_[np.tile(np.arange(classes), cells), np.full(5 * self.num * cells, -1)]

    def resolve(self, source: Source, dialect: Dialect) -> "YoloV1":
        for key in ("joint", "objectness", "background"):
            if source.section.get(key):
                raise source.error(
                    key, f"{key} belongs to the unsupported [detection] of early 2015; use a later model"
                )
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
        self._check_input_size(context, x.shape.size, formula)
        return context.graph.apply(Softmax(x.shape, (self.classes,) * side**2), x) if self.softmax else x

    def _blocks(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of the classes, the confidences and the boxes, each indexed by image and cell."""
        batch, cells = len(rows), self.side**2
        classes, confidences, boxes = np.split(rows, [cells * self.classes, cells * (self.classes + self.num)], axis=1)
        return (
            classes.reshape(batch, cells, -1),
            confidences.reshape(batch, cells, -1),
            boxes.reshape(batch, cells, -1, 4),
        )

    def _boxes_in_cell(self, predicted: np.ndarray) -> np.ndarray:
        """Return the boxes in image fractions, with each centre measured from the corner of its cell."""
        sizes = predicted[..., 2:]
        return np.concatenate([predicted[..., :2] / self.side, sizes**2 if self.sqrt else sizes], axis=-1)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None) -> Candidates:
        classes, confidences, predicted = self._blocks(output.reshape(len(output), -1))
        scores = confidences[..., None] * classes[:, :, None]
        image, cell, anchor, class_id = found = best_above(scores, thresh, limit)
        box = self._boxes_in_cell(predicted[image, cell, anchor])
        box[:, :2] += np.stack([cell % self.side, cell // self.side], axis=1) / self.side
        return Candidates(image, class_id, scores[found], box)

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        rows = output.reshape(len(output), -1)
        gradient = np.zeros(rows.shape, rows.dtype)
        classes, confidences, predicted = self._blocks(rows)
        d_classes, d_confidences, d_predicted = self._blocks(gradient)
        cells, class_id, target = self._objects(targets)

        truth = target / np.array([self.side, self.side, 1, 1], target.dtype)
        boxes = self._boxes_in_cell(predicted[cells])
        iou = box_iou(boxes, truth[:, None])
        chosen = self._assign(boxes, truth, iou, context)
        predictions = (*cells, chosen)

        d_classes[cells] = self.class_scale * (classes[cells] - (class_id[:, None] == np.arange(self.classes)))
        d_confidences[:] = self.noobject_scale * confidences
        confidence = iou[np.arange(len(iou)), chosen] if self.rescore else 1
        d_confidences[predictions] = self.object_scale * (confidences[predictions] - confidence)
        if self.sqrt:
            target[:, 2:] **= 0.5
        d_predicted[predictions] = self.coord_scale * (predicted[predictions] - target)
        return sum_of_squares(gradient), gradient.reshape(output.shape)

    def _objects(self, targets: Targets) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        """Return each object's (image, cell), its class, and its box, whose centre is a fraction of the cell."""
        image, class_id, box = ground_truth_of(targets, self.classes)
        row, column = cells_of(box[:, :2], self.side, self.side)
        box[:, :2] = box[:, :2] * self.side - np.stack([column, row], axis=1)
        cell = row * self.side + column
        _, first = np.unique(image * self.side**2 + cell, return_index=True)
        return (image[first], cell[first]), class_id[first], box[first]

    def _assign(self, boxes: np.ndarray, truth: np.ndarray, iou: np.ndarray, context: LossContext) -> np.ndarray:
        if self.random and context.seen < RANDOM_IMAGES:
            return context.rng.integers(self.num, size=len(truth))
        if self.forced:
            return (truth[:, 2] * truth[:, 3] < SMALL_AREA).astype(np.intp)
        nearest = np.square(boxes - truth[:, None]).sum(axis=2).argmin(axis=1)
        return np.where(iou.max(axis=1) > 0, iou.argmax(axis=1), nearest)
