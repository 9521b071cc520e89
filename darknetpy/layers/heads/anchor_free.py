"""[anchor_free]: a head that predicts one box at each cell, and the loss that trains it.

A cell gives the logarithms of its centre's distances to the left, top, right and bottom edges, in cells, and then a
score for each class. Training uses task-aligned assignment (TOOD, Feng et al. 2021): each object takes the cells
inside it that already predict it best. Their scores learn the IoU that they reach, so a score also ranks boxes.
"""

from math import log
from typing import NamedTuple

import numpy as np

from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import HeadActivation
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Candidates, DetectorHead, LossContext, Size, best_above
from darknetpy.layers.heads.targets import GroundTruth, Targets, ground_truth_of
from darknetpy.layers.options import option

EDGES = 4
MAX_LOG_DISTANCE = 8.0  # keeps the exponential finite while a net diverges
INITIAL_DISTANCE, INITIAL_SCORE = 2.0, 0.01
MIN_REACH = 0.75  # cells from an object's centre, so that even the smallest object has a candidate
SCORE_POWER, IOU_POWER = 0.5, 6.0  # of the alignment metric
CENTRE_PRIOR = 1.0  # The metric falls to exp(-this) at an edge, which breaks ties while all boxes are still alike.
QUALITY_POWER = 0.3  # TOOD has 1, which leaves most of the chosen cells with almost no weight and learns more slowly.
EPSILON = 1e-7


class Positives(NamedTuple):
    """The cells that were assigned an object."""

    image: np.ndarray
    row: np.ndarray
    column: np.ndarray
    class_id: np.ndarray
    distances: np.ndarray  # from the cell's centre to the object's four edges
    quality: np.ndarray  # the target of the class score, and the weight of the box loss


@register("anchor_free")
class AnchorFree(DetectorHead):
    """A head without anchors, with task-aligned assignment and an IoU-aware class loss. It is our own section."""

    top_k: int = option(16, "Most cells that learn one object", minimum=1)
    box_weight: float = option(3.0, "Weight of the GIoU loss against the class loss", minimum=0)

    def inputs_needed(self, classes: int) -> int:
        return EDGES + classes

    def row_classes(self, classes: int) -> np.ndarray:
        return np.arange(-EDGES, classes).clip(-1)

    def init_biases(self) -> np.ndarray:
        return np.array([log(INITIAL_DISTANCE)] * EDGES + [-log(1 / INITIAL_SCORE - 1)] * self.classes, np.float32)

    def forward(self, context: Context) -> Tensor:
        channels = context.input.shape.c
        self._check_input_size(context, channels, f"{self.classes} classes need {self.classes}+{EDGES}")
        is_score = tuple(channel >= EDGES for channel in range(channels))
        return context.graph.apply(HeadActivation(is_score, (1.0,) * channels, (0.0,) * channels), context.input)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None) -> Candidates:
        cells = output.transpose(0, 2, 3, 1)
        image, row, column, class_id = best_above(cells[..., EDGES:], thresh, limit)
        before, after = np.hsplit(_distances(cells[image, row, column, :EDGES]), 2)
        centres = np.stack([column, row], axis=1) + 0.5 + (after - before) / 2
        boxes = np.hstack([centres, before + after]) / np.tile(cells.shape[2:0:-1], 2)
        return Candidates(image, class_id, cells[image, row, column, EDGES + class_id], boxes.astype(np.float32))

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        cells = output.transpose(0, 2, 3, 1)
        cost, grad = self.assigned_loss(cells, self.assign(cells, ground_truth_of(targets, self.classes)))
        return cost, grad.transpose(0, 3, 1, 2)

    def assign(self, cells: np.ndarray, truth: GroundTruth) -> Positives:
        """Choose each object's best cells, from an NHWC output. A cell that several want goes to the best IoU."""
        _, rows, columns, _ = cells.shape
        centres, halves = truth.box[:, :2] * (columns, rows), truth.box[:, 2:] * (columns / 2, rows / 2)
        reach = np.maximum(halves, MIN_REACH)
        across, down = (
            abs(np.arange(count) + 0.5 - centres[:, axis, None]) < reach[:, axis, None]
            for axis, count in enumerate((columns, rows))
        )
        owner, row, column = np.nonzero(down[:, :, None] & across[:, None, :])
        image, class_id = truth.image[owner], truth.class_id[owner]
        offsets = np.stack([column, row], axis=1) + 0.5 - centres[owner]
        distances = np.hstack([halves[owner] + offsets, halves[owner] - offsets])
        iou = _Overlap(_distances(cells[image, row, column, :EDGES]), distances).iou
        prior = np.exp(-CENTRE_PRIOR * np.square(offsets / reach[owner]).sum(axis=1))
        metric = (cells[image, row, column, EDGES + class_id] + EPSILON) ** SCORE_POWER * iou**IOU_POWER * prior

        best_first = np.lexsort((-metric, owner))
        chosen = best_first[np.arange(len(owner)) - np.searchsorted(owner, owner) < self.top_k]
        chosen = chosen[np.argsort(-iou[chosen], kind="stable")]
        chosen = chosen[np.unique(((image * rows + row) * columns + column)[chosen], return_index=True)[1]]

        # An object's best cell gets the object's best IoU as its target, and the others less.
        owner, metric = owner[chosen], metric[chosen]
        best_metric, best_iou = np.full((2, len(centres)), np.finfo(float).tiny)
        np.maximum.at(best_metric, owner, metric)
        np.maximum.at(best_iou, owner, iou[chosen])
        quality = (metric / best_metric[owner]) ** QUALITY_POWER * best_iou[owner]
        return Positives(image[chosen], row[chosen], column[chosen], class_id[chosen], distances[chosen], quality)

    def assigned_loss(self, cells: np.ndarray, positives: Positives) -> tuple[float, np.ndarray]:
        """Return the loss, and its exact gradient at the head's input, for a fixed assignment.

        Positives get binary cross-entropy against their quality. Every other score is scaled by its own square, as in
        focal loss, so that the many easy cells do not drown them.
        """
        grad, at = np.zeros_like(cells), (positives.image, positives.row, positives.column)
        scores, quality = cells[..., EDGES:], positives.quality
        entropy = -np.log(np.maximum(1 - scores, EPSILON))
        costs = scores**2 * entropy
        grad[..., EDGES:] = scores**3 + 2 * (1 - scores) * costs
        own = scores[*at, positives.class_id]
        costs[*at, positives.class_id] = 0
        bce = (1 - quality) * entropy[*at, positives.class_id] - quality * np.log(np.maximum(own, EPSILON))
        grad[*at, EDGES + positives.class_id] = own - quality

        distances = _distances(cells[*at, :EDGES])
        overlap, weight = _Overlap(distances, positives.distances), self.box_weight * quality
        grad[*at, :EDGES] = -weight[:, None] * overlap.giou_gradient() * distances
        cost = costs.sum(dtype=np.float64) + bce.sum() + weight @ (1 - overlap.giou())
        scale = len(cells) / max(float(quality.sum()), 1)  # The trainer divides by the number of images.
        return float(scale * cost), grad * scale


def _distances(logarithms: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(logarithms, MAX_LOG_DISTANCE))


class _Overlap:
    """Pairs of boxes, each given as the distances from a shared point to its left, top, right and bottom edges."""

    def __init__(self, predicted: np.ndarray, true: np.ndarray) -> None:
        self.is_inside = predicted < true
        self.sides, self.hull_sides = _sides(predicted), _sides(np.maximum(predicted, true))
        self.shared_sides = np.maximum(_sides(np.minimum(predicted, true)), 0)
        intersection, self.hull = self.shared_sides.prod(axis=1), self.hull_sides.prod(axis=1)
        self.union = self.sides.prod(axis=1) + _sides(true).prod(axis=1) - intersection
        self.iou = intersection / self.union

    def giou(self) -> np.ndarray:
        return self.iou - 1 + self.union / self.hull

    def giou_gradient(self) -> np.ndarray:
        """Return the derivative by each predicted distance. Moving an edge changes an area by the other side."""
        other_side = [1, 0, 1, 0]
        iou, union, hull = self.iou[:, None], self.union[:, None], self.hull[:, None]
        d_intersection = self.is_inside * (iou > 0) * self.shared_sides[:, other_side]
        d_union = self.sides[:, other_side] - d_intersection
        d_hull = ~self.is_inside * self.hull_sides[:, other_side]
        return (d_intersection - iou * d_union) / union + (d_union - union / hull * d_hull) / hull


def _sides(distances: np.ndarray) -> np.ndarray:
    return distances[:, :2] + distances[:, 2:]
