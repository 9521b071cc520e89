"""[anchor_free]: a head that predicts one box at each cell, and the loss that trains it.

A cell gives a box, in one of the `box_codes`, and a score for each class. A net has one such section for each level of
its feature pyramid, and they train as one head, by task-aligned assignment (TOOD, Feng et al. 2021): each object takes
the cells inside it, on any level, that already predict it best. Their scores learn the IoU that they reach, so a score
also ranks boxes.
"""

from collections.abc import Sequence
from itertools import repeat
from math import log
from typing import NamedTuple, Self

import numpy as np

from darknetpy.boxes import area
from darknetpy.graph.graph import Tensor, ceil_div
from darknetpy.graph.ops import Concat, HeadActivation
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Candidates, DetectorHead, LossContext, Size, best_above
from darknetpy.layers.heads.box_codes import BOX_CODES, EDGES
from darknetpy.layers.heads.targets import GroundTruth, Targets, ground_truth_of
from darknetpy.layers.options import option

INITIAL_DISTANCE, INITIAL_SCORE = 2.0, 0.01
MAX_BINS = 256
MIN_REACH = 0.75  # cells from an object's centre, so that even the smallest object has a candidate
MIN_SIDE = 0.01  # cells; distances that are predicted directly can turn a box inside out
SCORE_POWER, IOU_POWER = 0.5, 6.0  # of the alignment metric
CENTRE_PRIOR = 1.0  # The metric falls to exp(-this) at an edge, which breaks ties while all boxes are still alike.
EPSILON = 1e-7
BLOCK_SCORES = 1 << 16  # The loss takes this many scores at a time, so that its temporary arrays stay in the cache.


class Positives(NamedTuple):
    """The cells of one level that were assigned an object."""

    image: np.ndarray
    row: np.ndarray
    column: np.ndarray
    class_id: np.ndarray
    distances: np.ndarray  # from the cell's centre to the object's four edges
    quality: np.ndarray  # the target of the class score, and the weight of the box loss


class _Pairs(NamedTuple):
    """Each object, with each cell that it could take."""

    owner: np.ndarray
    row: np.ndarray
    column: np.ndarray
    distances: np.ndarray
    iou: np.ndarray
    metric: np.ndarray


@register("anchor_free")
class AnchorFree(DetectorHead):
    """A head without anchors. All such sections of a net share one task-aligned assignment. It is our own section."""

    boxes_from: int | None = option(None, "The layer that predicts the boxes; the one before then has only the classes")
    box_code: str = option(
        "log", "What gives a box: log distances, distances, their distributions (DFL), or YOLOX's", choices=BOX_CODES
    )
    bins: int = option(16, "Distances in each distribution, without `boxes_from`", minimum=2, maximum=MAX_BINS)
    objectness: bool = option(False, "The last channel of `boxes_from` multiplies the class scores, as in YOLOX")
    top_k: int = option(16, "Most cells that learn one object", minimum=1)
    quality_power: float = option(
        0.3, "How fast the targets fall from an object's best cell to its others; TOOD has 1", minimum=0, maximum=8
    )
    box_weight: float = option(3.0, "Weight of the GIoU loss against the class loss", minimum=0)
    focal_power: int = option(
        2, "Scale the loss of a score that should be 0 by this power of the score", minimum=0, maximum=8
    )
    distribution_weight: float = option(0.75, "Weight of the distribution focal loss", minimum=0)

    def inputs_needed(self, classes: int) -> int:
        return len(self.row_classes(0)) + classes

    def row_classes(self, classes: int) -> np.ndarray:
        return np.arange(-len(self._box_biases), classes).clip(-1)

    @property
    def _box_biases(self) -> np.ndarray:
        """Those of the box's rows in the prediction layer. Each bin starts less likely than the one before."""
        if self.boxes_from is not None:
            return np.zeros(0)
        if self.box_code == "distribution":
            return np.tile(-log(1 + 1 / INITIAL_DISTANCE) * np.arange(self.bins), EDGES)
        return np.full(EDGES, log(INITIAL_DISTANCE))

    def init_biases(self) -> np.ndarray:
        return np.concatenate([self._box_biases, np.full(self.classes, -log(1 / INITIAL_SCORE - 1))], dtype=np.float32)

    def forward(self, context: Context) -> Tensor:
        x, formula = context.input, f"{self.classes} classes need {self.classes}+{self.inputs_needed(0)}"
        self._check_input_size(context, x.shape.c, formula)
        if self.boxes_from is not None:
            boxes = context.output_of("boxes_from", self.boxes_from)
            if boxes.shape[1:] != x.shape[1:]:
                raise context.size_error("boxes_from", f"its boxes are {boxes.shape}, but its classes {x.shape}")
            x = context.graph.apply(Concat(), boxes, x)
        channels = x.shape.c
        count = channels - self.classes - self.objectness
        if count != EDGES and (self.box_code != "distribution" or count % EDGES or count < EDGES):
            message = f"box_code={self.box_code} cannot read a box from {count} channels; correct it, or boxes_from"
            raise context.error("box_code", message)
        is_score = tuple(channel >= count for channel in range(channels))
        return context.graph.apply(HeadActivation(is_score, (1.0,) * channels, (0.0,) * channels), x)

    def _raw_boxes(self, cells: np.ndarray) -> np.ndarray:
        return cells[..., : -self.classes - self.objectness]

    def _scores(self, cells: np.ndarray) -> np.ndarray:
        classes = cells[..., -self.classes :]
        return classes * cells[..., -self.classes - 1, None] if self.objectness else classes

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None) -> Candidates:
        cells = output.transpose(0, 2, 3, 1)
        scores = self._scores(cells)
        *at, class_id = best_above(scores, thresh, limit)
        # Several classes may share a cell, whose box is decoded once.
        _, first, each = np.unique(np.ravel_multi_index(at, cells.shape[:3]), return_index=True, return_inverse=True)
        image, row, column = (index[first] for index in at)
        before, after = np.hsplit(BOX_CODES[self.box_code].distances(self._raw_boxes(cells)[image, row, column]), 2)
        centres = np.stack([column, row], axis=1) + 0.5 + (after - before) / 2
        boxes = np.hstack([centres, before + after]) / np.tile(cells.shape[2:0:-1], 2)
        return Candidates(at[0], class_id, scores[*at, class_id], boxes.astype(np.float32)[each])

    @classmethod
    def losses(
        cls, heads: Sequence[Self], outputs: Sequence[np.ndarray], targets: Targets, context: LossContext
    ) -> list[tuple[float, np.ndarray]]:
        """Every level reports the whole cost, since a net's cost is the mean of its heads'."""
        cost, gradients = pyramid_loss(heads, outputs, targets)
        return [(cost, gradient) for gradient in gradients]

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        cost, (gradient,) = pyramid_loss([self], [output], targets)
        return cost, gradient

    def pairs(self, cells: np.ndarray, truth: GroundTruth) -> _Pairs:
        _, rows, columns, _ = cells.shape
        centres, halves = truth.box[:, :2] * (columns, rows), truth.box[:, 2:] * (columns / 2, rows / 2)
        reach = np.maximum(halves, MIN_REACH)
        across, down = (
            abs(np.arange(count) + 0.5 - centres[:, axis, None]) < reach[:, axis, None]
            for axis, count in enumerate((columns, rows))
        )
        is_near = down[:, :, None] & across[:, None, :]
        owner, row, column = np.unravel_index(np.flatnonzero(is_near), is_near.shape)  # faster than np.nonzero
        centres, halves, reach = (each.T.take(owner, axis=1) for each in (centres, halves, reach))
        image, class_id = truth.image[owner], truth.class_id[owner]
        offsets = np.stack([column, row]) + 0.5 - centres
        distances = np.vstack([halves + offsets, halves - offsets]).T
        is_wanted = np.zeros(cells.shape[:3], bool)  # Several objects may share a cell, whose box is decoded once.
        is_wanted[image, row, column] = True
        each = (is_wanted.cumsum() - 1).reshape(is_wanted.shape)[image, row, column]
        iou = _Overlap(self._distances(self._raw_boxes(cells)[is_wanted])[each], distances).iou
        prior = np.exp(-CENTRE_PRIOR * np.add(*np.square(offsets / reach)))
        score = self._scores(cells)[image, row, column, class_id]
        return _Pairs(owner, row, column, distances, iou, (score + EPSILON) ** SCORE_POWER * iou**IOU_POWER * prior)

    def _distances(self, raw: np.ndarray) -> np.ndarray:
        distances = BOX_CODES[self.box_code].distances(raw)
        if self.box_code == "distance":
            distances = distances + np.tile(np.maximum(MIN_SIDE - _sides(distances), 0) / 2, 2)
        return distances

    def _score_loss(
        self, cells: np.ndarray, grad: np.ndarray, at: tuple[np.ndarray, np.ndarray], quality: np.ndarray, scale: float
    ) -> float:
        """Return the cost of a list of cells' scores, and set their gradient. `at` has the positives' cell and class.

        Positives get binary cross-entropy against their quality. That of every other score may be scaled by a power of
        the score, as in focal loss, so that the many easy cells do not drown them.
        """
        scores = np.ascontiguousarray(self._scores(cells))
        entropy = -np.log(np.maximum(1 - scores, EPSILON))
        focus = scores**self.focal_power
        costs = focus * entropy
        d_scores = focus * scores + self.focal_power * (1 - scores) * costs
        costs[at] = 0
        bce = (1 - quality) * entropy[at] - quality * np.log(np.maximum(scores[at], EPSILON))
        d_scores[at] = scores[at] - quality
        if self.objectness:  # So far, the gradient is at the logit of the product.
            d_scores /= np.maximum(1 - scores, EPSILON)
            grad[:, -self.classes - 1] = scale * d_scores.sum(axis=-1) * (1 - cells[:, -self.classes - 1])
            d_scores *= 1 - cells[:, -self.classes :]
        np.multiply(d_scores, scale, out=grad[:, -self.classes :])
        return float(costs.sum(dtype=np.float64) + bce.sum())

    def assigned_loss(self, cells: np.ndarray, positives: Positives, scale: float = 1.0) -> tuple[float, np.ndarray]:
        """Return `scale` times the loss of an NHWC output, and its gradient at the head's input."""
        shape, quality = cells.shape, positives.quality
        at = np.ravel_multi_index((positives.image, positives.row, positives.column), shape[:3])
        cells = cells.reshape(-1, shape[-1])
        grad, cost, step = np.zeros(cells.shape, cells.dtype), 0.0, ceil_div(BLOCK_SCORES, self.classes)
        for first in range(0, len(cells), step):
            block, is_inside = slice(first, first + step), (at >= first) & (at < first + step)
            own = at[is_inside] - first, positives.class_id[is_inside]
            cost += self._score_loss(cells[block], grad[block], own, quality[is_inside], scale)

        code, raw = BOX_CODES[self.box_code], self._raw_boxes(cells)[at]
        overlap, weight = _Overlap(self._distances(raw), positives.distances), self.box_weight * quality
        (own_costs, d_own), own_weight = code.own_loss(raw, positives.distances), self.distribution_weight * quality
        d_overlap = code.backward(raw, -weight[:, None] * overlap.giou_gradient())
        self._raw_boxes(grad)[at] = scale * (d_overlap + own_weight[:, None] * d_own)
        cost += weight @ (1 - overlap.giou()) + own_weight @ own_costs
        return scale * cost, grad.reshape(shape)


@np.errstate(all="ignore")  # divergence is detected from the cost instead
def pyramid_loss(
    heads: Sequence[AnchorFree], outputs: Sequence[np.ndarray], targets: Targets
) -> tuple[float, list[np.ndarray]]:
    """Return the cost of all levels together and the gradient of each, as `Head.loss` does for one head."""
    levels = [output.transpose(0, 2, 3, 1) for output in outputs]
    assigned = assign(heads, levels, ground_truth_of(targets, min(head.classes for head in heads)))
    # The trainer divides by the number of images.
    scale = len(targets) / max(sum(float(positives.quality.sum()) for positives in assigned), 1)
    costs, gradients = zip(*map(AnchorFree.assigned_loss, heads, levels, assigned, repeat(scale)), strict=True)
    return float(sum(costs)), [gradient.transpose(0, 3, 1, 2) for gradient in gradients]


def assign(heads: Sequence[AnchorFree], levels: Sequence[np.ndarray], truth: GroundTruth) -> list[Positives]:
    """Choose each object's best cells, from NHWC outputs. A cell that several want goes to the best IoU."""
    found = [head.pairs(cells, truth) for head, cells in zip(heads, levels, strict=True)]
    owner, row, column, distances, iou, metric = map(np.concatenate, zip(*found, strict=True))
    level = np.repeat(np.arange(len(found)), [len(pairs.owner) for pairs in found])
    image, (images, rows, columns, _) = truth.image[owner], np.max([cells.shape for cells in levels], axis=0)

    best_first = np.lexsort((-metric, owner))
    ordered = owner[best_first]
    chosen = best_first[np.arange(len(owner)) - np.searchsorted(ordered, ordered) < heads[-1].top_k]
    chosen = chosen[np.argsort(-iou[chosen], kind="stable")]
    cell = ((level * images + image) * rows + row) * columns + column
    chosen = chosen[np.unique(cell[chosen], return_index=True)[1]]

    # An object's best cell gets the object's best IoU as its target, and the others less.
    owner, metric = owner[chosen], metric[chosen]
    best_metric, best_iou = np.full((2, len(truth.box)), np.finfo(float).tiny)
    np.maximum.at(best_metric, owner, metric)
    np.maximum.at(best_iou, owner, iou[chosen])
    quality = (metric / best_metric[owner]) ** heads[-1].quality_power * best_iou[owner]
    every = image[chosen], row[chosen], column[chosen], truth.class_id[owner], distances[chosen], quality
    return [Positives(*(field[level[chosen] == number] for field in every)) for number in range(len(levels))]


class _Overlap:
    """Pairs of boxes, each given as the distances from a shared point to its left, top, right and bottom edges."""

    def __init__(self, predicted: np.ndarray, true: np.ndarray) -> None:
        predicted, true = np.asfortranarray(predicted), np.asfortranarray(true)  # NumPy is slow along a short axis.
        self.is_inside = predicted < true
        self.sides, self.hull_sides = _sides(predicted), _sides(np.maximum(predicted, true))
        self.shared_sides = np.maximum(_sides(np.minimum(predicted, true)), 0)
        intersection, self.hull = area(self.shared_sides), area(self.hull_sides)
        self.union = area(self.sides) + area(_sides(true)) - intersection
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
