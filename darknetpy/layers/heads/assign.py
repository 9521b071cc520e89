"""A slot is one anchor of one grid cell of one image: it predicts one box."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.layers.heads.targets import GroundTruth

Slots = tuple[np.ndarray, ...]  # image, row, column and anchor: an index into `by_anchor`

_PAIRS_AT_ONCE = 1 << 20


class Assignments(NamedTuple):
    """Pairs of a slot and the truth that it answers for. A slot may come several times; the order matters."""

    image: np.ndarray
    row: np.ndarray
    column: np.ndarray
    anchor: np.ndarray
    truth: np.ndarray

    @property
    def slots(self) -> Slots:
        return self[:4]

    def at(self, entries: int | slice | np.ndarray) -> tuple[Any, ...]:
        """An index to these entries of the slots."""
        return (*self.slots, entries)

    def take(self, which: np.ndarray) -> "Assignments":
        return Assignments(*(field[which] for field in self))

    def turns(self) -> Iterator[np.ndarray]:
        """Indices of each slot's first claim, then of its second, and so on: no turn holds a slot twice."""
        if not len(self.truth):
            return
        slot = np.ravel_multi_index(self.slots, [field.max() + 1 for field in self.slots])
        order = np.argsort(slot, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(slot[order], slot[order])
        for turn in range(rank.max() + 1):
            yield order[rank == turn]


def by_anchor(output: np.ndarray, anchors: int) -> np.ndarray:
    """A view of an NCHW array as (image, row, column, anchor, entry)."""
    batch, _, height, width = output.shape
    return output.transpose(0, 2, 3, 1).reshape(batch, height, width, anchors, -1)


def all_predictions(values: np.ndarray) -> Slots:
    """Indices that broadcast over all of `by_anchor`."""
    return tuple(np.indices(values.shape[:4], sparse=True))


def cells_of(points: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each (x, y). A point on the far edge belongs to the last cell."""
    column, row = (points * np.array([columns, rows], points.dtype)).astype(np.intp).T
    return row.clip(0, rows - 1), column.clip(0, columns - 1)


def best_matches(boxes: np.ndarray, truths: GroundTruth, floor: float) -> tuple[Assignments, np.ndarray]:
    """The slots whose box overlaps a truth by more than `floor`, each with its best truth (the first on ties) and IoU.

    `boxes` is (4, image, row, column, anchor).
    """
    flat = boxes.reshape(4, boxes.shape[1], -1)
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, boxes.dtype))]
    for slot, truth in _near_pairs(flat, truths, floor):
        iou = box_iou(flat.reshape(4, -1)[:, slot].T, truths.box[truth])
        above = iou > floor
        found.append((slot[above], truth[above], iou[above]))
    slot, truth, iou = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.lexsort((truth, -iou, slot))
    best = order[np.diff(slot[order], prepend=-1) != 0]
    image, row, column, anchor = np.unravel_index(slot[best], boxes.shape[1:])
    return Assignments(image, row, column, anchor, truth[best]), iou[best]


def _near_pairs(boxes: np.ndarray, truths: GroundTruth, floor: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (flat slot, truth) that hold every pair with an IoU above `floor`, and few others.

    Such a box is at most 1 / floor times as wide as the truth and shares `floor` of the greater width, which
    bounds the distance between their centres. Comparing centres costs a tenth of an IoU.
    """
    _, batch, count = boxes.shape
    reach = 1.001 * (1 - floor) * max(1, 0.5 / floor) if floor > 0 else np.inf
    margin = truths.box[:, 2:] * reach + 1e-6
    low, high = ((truths.box[:, :2] + side * margin).astype(boxes.dtype)[..., None] for side in (-1, 1))
    starts = np.searchsorted(truths.image, np.arange(batch + 1))
    slots, owners, held = [], [], 0
    for image in range(batch):
        x, y = boxes[:2, image]
        own = slice(starts[image], starts[image + 1])
        near = (x > low[own, 0]) & (x < high[own, 0]) & (y > low[own, 1]) & (y < high[own, 1])
        truth, slot = np.divmod(np.flatnonzero(near), count)
        slots.append(slot + image * count)
        owners.append(truth + own.start)
        held += len(slot)
        if held > _PAIRS_AT_ONCE or image == batch - 1:
            yield np.concatenate(slots), np.concatenate(owners)
            slots, owners, held = [], [], 0
