"""Matching ground-truth boxes to predictions.

A prediction is the output for one anchor in one grid cell of one image. Its entries are a box, an objectness and the
class scores. The indices here refer to the `by_anchor` view of a head's output: (image, row, column, anchor, entry).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from darknetpy.boxes import box_iou, max_centre_distance
from darknetpy.layers.heads.targets import GroundTruth

PredictionIndex = tuple[np.ndarray, ...]  # image, row, column and anchor: an index into `by_anchor`

_PAIRS_AT_ONCE = 1 << 20


class Assignments(NamedTuple):
    """Pairs of a prediction and a ground-truth box. A prediction may appear several times, and the order matters."""

    image: np.ndarray
    row: np.ndarray
    column: np.ndarray
    anchor: np.ndarray
    truth_index: np.ndarray

    @property
    def predictions(self) -> PredictionIndex:
        return self[:4]

    def at(self, entries: int | slice | np.ndarray) -> tuple[Any, ...]:
        """Return an index that selects these entries of each assigned prediction."""
        return (*self.predictions, entries)

    def take(self, which: np.ndarray) -> "Assignments":
        return Assignments(*(field[which] for field in self))

    def rounds(self) -> Iterator[np.ndarray]:
        """Yield the indices of each prediction's first assignment, then of its second, and so on.

        No round holds a prediction twice, so a vectorized write per round gives the result of Darknet's serial loop.
        """
        if not len(self.truth_index):
            return
        prediction = np.ravel_multi_index(self.predictions, [field.max() + 1 for field in self.predictions])
        order = np.argsort(prediction, kind="stable")
        occurrence = np.arange(len(order)) - np.searchsorted(prediction[order], prediction[order])
        for number in range(occurrence.max() + 1):
            yield order[occurrence == number]


def by_anchor(output: np.ndarray, anchors: int) -> np.ndarray:
    """Return a view of an NCHW array with the axes (image, row, column, anchor, entry)."""
    batch, _, height, width = output.shape
    return output.transpose(0, 2, 3, 1).reshape(batch, height, width, anchors, -1)


def all_predictions(values: np.ndarray) -> PredictionIndex:
    """Return indices that broadcast over every prediction of a `by_anchor` view."""
    return tuple(np.indices(values.shape[:4], sparse=True))


def cells_of(points: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid row and column of each (x, y). A point on the far edge belongs to the last cell."""
    column, row = (points * np.array([columns, rows], points.dtype)).astype(np.intp).T
    return row.clip(0, rows - 1), column.clip(0, columns - 1)


def best_matches(boxes: np.ndarray, truth: GroundTruth, min_iou: float) -> tuple[Assignments, np.ndarray]:
    """Match each predicted box to the ground-truth box with the highest IoU, if that IoU is above `min_iou`.

    Return the matches and their IoUs. `boxes` has the axes (4, image, row, column, anchor). Ties go to the first
    ground-truth box.
    """
    flat = boxes.reshape(4, boxes.shape[1], -1)
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, boxes.dtype))]
    for prediction, truth_index in _candidate_pairs(flat, truth, min_iou):
        iou = box_iou(flat.reshape(4, -1)[:, prediction].T, truth.box[truth_index])
        above = iou > min_iou
        found.append((prediction[above], truth_index[above], iou[above]))
    prediction, truth_index, iou = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.lexsort((truth_index, -iou, prediction))
    best = order[np.diff(prediction[order], prepend=-1) != 0]  # each prediction's first pair has its highest IoU
    image, row, column, anchor = np.unravel_index(prediction[best], boxes.shape[1:])
    return Assignments(image, row, column, anchor, truth_index[best]), iou[best]


def _candidate_pairs(boxes: np.ndarray, truth: GroundTruth, min_iou: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of (flat prediction index, ground-truth index) that include every pair with IoU above `min_iou`.

    The distance between the centres is ten times cheaper to test than IoU.
    """
    _, batch, count = boxes.shape
    margin = truth.box[:, 2:] * max_centre_distance(min_iou) + 1e-6
    low, high = ((truth.box[:, :2] + side * margin).astype(boxes.dtype)[..., None] for side in (-1, 1))
    starts = np.searchsorted(truth.image, np.arange(batch + 1))
    predictions, truth_indices, pending = [], [], 0
    for image in range(batch):
        x, y = boxes[:2, image]
        own = slice(starts[image], starts[image + 1])
        is_near = (x > low[own, 0]) & (x < high[own, 0]) & (y > low[own, 1]) & (y < high[own, 1])
        truth_index, prediction = np.divmod(np.flatnonzero(is_near), count)
        predictions.append(prediction + image * count)
        truth_indices.append(truth_index + own.start)
        pending += len(prediction)
        if pending > _PAIRS_AT_ONCE or image == batch - 1:
            yield np.concatenate(predictions), np.concatenate(truth_indices)
            predictions, truth_indices, pending = [], [], 0
