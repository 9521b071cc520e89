"""Average precision by COCO's rule."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.heads.overlap import overlap
from darknetpy.network.detect import DEFAULT_THRESH

LEAST_SCORE = 0.005
MOST_PER_CLASS = 100  # detections in one image
IOU_LEVELS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)

# All that is kept of a detection. Bit n of `right` and `ignored` is for IoU level n.
OUTCOME = np.dtype([("class_id", np.int32), ("score", np.float32), ("right", np.uint16), ("ignored", np.uint16)])
BITS = 1 << np.arange(len(IOU_LEVELS))


@dataclass(frozen=True)
class ClassScore:
    """Precision and recall are those of `detect`'s default threshold, at IoU 0.5. None means nothing to measure."""

    class_id: int
    name: str
    boxes: int
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class DetectorScore:
    """The means are over the classes that have boxes."""

    map50: float
    map50_95: float
    images: int
    classes: list[ClassScore]

    @property
    def headline(self) -> float:
        return self.map50

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class DetectorTally:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.boxes = np.zeros(len(names), np.int64)
        self.outcomes: list[np.ndarray] = []  # of each image

    def add(self, found: Candidates, truths: np.ndarray, difficult: np.ndarray) -> None:
        """One image: its detections, best first, and its rows of (class, x, y, w, h)."""
        true_classes = truths[:, 0].astype(np.intp)
        np.add.at(self.boxes, true_classes[~difficult], 1)
        outcomes = np.zeros(len(found.score), OUTCOME)
        outcomes["class_id"], outcomes["score"] = found.class_id, found.score
        for class_id in np.unique(true_classes):
            ours, theirs = found.class_id == class_id, true_classes == class_id
            iou = overlap(found.box[ours, None].astype(np.float64), truths[theirs, 1:].astype(np.float64))
            outcomes["right"][ours], outcomes["ignored"][ours] = _match(iou, difficult[theirs])
        self.outcomes.append(outcomes)

    def score(self) -> DetectorScore:
        outcomes = np.concatenate(self.outcomes)
        outcomes = outcomes[np.lexsort((-outcomes["score"], outcomes["class_id"]))]
        by_class = np.split(outcomes, np.searchsorted(outcomes["class_id"], np.arange(1, len(self.names))))
        rows = zip(self.names, self.boxes.tolist(), by_class, strict=True)
        classes = [_class_score(class_id, *row) for class_id, row in enumerate(rows)]
        map50 = fmean([row.ap50 for row in classes if row.ap50 is not None] or [0])
        map50_95 = fmean([row.ap50_95 for row in classes if row.ap50_95 is not None] or [0])
        return DetectorScore(map50, map50_95, len(self.outcomes), classes)


def _match(iou: np.ndarray, difficult: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each level, each detection in turn takes the free truth that it overlaps most; a difficult one comes last."""
    right, ignored = np.zeros((2, len(iou)), np.uint16)
    free = np.ones((len(IOU_LEVELS), len(difficult)), bool)
    levels = np.arange(len(IOU_LEVELS))
    for detection in np.flatnonzero(iou.max(axis=1) >= IOU_LEVELS[0]):
        eligible = free & (iou[detection] >= IOU_LEVELS[:, None])
        merit = np.where(eligible, iou[detection] + ~difficult, 0)
        best = len(difficult) - 1 - merit[:, ::-1].argmax(axis=1)  # the last on ties, as in pycocotools
        matched = eligible[levels, best]
        free[levels, best] &= ~matched
        right[detection] = BITS[matched & ~difficult[best]].sum()
        ignored[detection] = BITS[matched & difficult[best]].sum()
    return right, ignored


def _class_score(class_id: int, name: str, boxes: int, outcomes: np.ndarray) -> ClassScore:
    confident = _verdicts(outcomes[outcomes["score"] > DEFAULT_THRESH], BITS[0])
    precision = float(confident.mean()) if len(confident) else None
    if not boxes:
        return ClassScore(class_id, name, 0, None, None, precision, None)
    by_level = [_average_precision(_verdicts(outcomes, bit), boxes) for bit in BITS]
    return ClassScore(class_id, name, boxes, by_level[0], fmean(by_level), precision, int(confident.sum()) / boxes)


def _verdicts(outcomes: np.ndarray, bit: int) -> np.ndarray:
    """Whether each detection that counts at this level is right."""
    return outcomes["right"][outcomes["ignored"] & bit == 0] & bit != 0


def _average_precision(right: np.ndarray, boxes: int) -> float:
    """The mean, over the recall levels, of the best precision at that recall or beyond."""
    ranks = np.flatnonzero(right) + 1
    hits = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    return float(np.append(envelope, 0)[np.searchsorted(hits / boxes, RECALL_LEVELS)].mean())
