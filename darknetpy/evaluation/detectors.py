"""Computes a detector's average precision (AP), precision-recall curves, best thresholds and confusion matrix."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from darknetpy.evaluation.classifiers import MAX_CLASSES_IN_MATRIX
from darknetpy.evaluation.matching import LEVEL_BITS, ImageGroundTruth, confusions, find_overlaps, match_coco, match_voc
from darknetpy.inference.predict import DEFAULT_THRESH
from darknetpy.layers.heads.base import Candidates

MIN_SCORE = 0.005
RULES = ("coco", "voc", "voc07")
RECALL_LEVELS = np.linspace(0, 1, 101)
VOC07_LEVELS = np.arange(11) / 10

# What is stored for each detection. `correct` and `ignored` have one bit for each IoU level.
OUTCOME = np.dtype([("class_id", np.int32), ("score", np.float32), ("correct", np.uint16), ("ignored", np.uint16)])
_NO_CROWDS = np.zeros((0, 5), np.float32)


@dataclass(frozen=True)
class Threshold:
    thresh: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class ClassScore:
    """One class's scores. Precision and recall are at IoU 0.5 and `detect`'s default threshold. None is undefined."""

    class_id: int
    name: str
    boxes: int
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None
    best: Threshold | None = None  # the one with the highest F1
    curve: list[float] = field(default_factory=list, repr=False)  # precision at RECALL_LEVELS


@dataclass(frozen=True)
class DetectorScore:
    """A detector's scores. mAP is the mean over the classes that have ground-truth boxes."""

    map50: float
    map50_95: float
    images: int
    rule: str
    classes: list[ClassScore]
    confusion: list[list[int]] | None = field(repr=False)  # [true][predicted], the last being background

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        for row in fields["classes"]:
            del row["curve"]
        return fields


class DetectorTally:
    def __init__(self, names: Sequence[str], rule: str = "coco") -> None:
        self.names, self.rule = names, rule
        self.boxes = np.zeros(len(names), np.int64)
        self.outcomes: list[np.ndarray] = []  # of each image
        self.confusion = np.zeros((len(names) + 1,) * 2, np.int64) if len(names) <= MAX_CLASSES_IN_MATRIX else None

    def add(self, found: Candidates, boxes: np.ndarray, difficult: np.ndarray, crowds: np.ndarray = _NO_CROWDS) -> None:
        """Add one image: its detections, best first, and its ground truth as rows of (class, x, y, w, h)."""
        ground_truth = ImageGroundTruth.of(boxes, difficult, crowds)
        match = match_coco if self.rule == "coco" else match_voc
        np.add.at(self.boxes, ground_truth.class_id[~ground_truth.optional], 1)
        outcomes = np.zeros(len(found.score), OUTCOME)
        outcomes["class_id"], outcomes["score"] = found.class_id, found.score
        overlaps = find_overlaps(found, ground_truth)
        outcomes["correct"], outcomes["ignored"] = match(overlaps, len(outcomes))
        self.outcomes.append(outcomes)
        if self.confusion is not None:
            shown = found.class_id[found.score > DEFAULT_THRESH].tolist()
            for pair in confusions(shown, overlaps, ground_truth, len(self.names)):
                self.confusion[pair] += 1

    def score(self) -> DetectorScore:
        outcomes = np.concatenate(self.outcomes)
        outcomes = outcomes[np.lexsort((-outcomes["score"], outcomes["class_id"]))]
        by_class = np.split(outcomes, np.searchsorted(outcomes["class_id"], np.arange(1, len(self.names))))
        rows = zip(self.names, self.boxes.tolist(), by_class, strict=True)
        classes = [_class_score(class_id, *row, self.rule) for class_id, row in enumerate(rows)]
        map50 = fmean([row.ap50 for row in classes if row.ap50 is not None] or [0])
        map50_95 = fmean([row.ap50_95 for row in classes if row.ap50_95 is not None] or [0])
        confusion = None if self.confusion is None else self.confusion.tolist()
        return DetectorScore(map50, map50_95, len(self.outcomes), self.rule, classes, confusion)


def _class_score(class_id: int, name: str, boxes: int, outcomes: np.ndarray, rule: str) -> ClassScore:
    correct, scores = _at_level(outcomes, LEVEL_BITS[0])
    confident = correct[scores > DEFAULT_THRESH]
    precision = float(confident.mean()) if len(confident) else None
    if not boxes:
        return ClassScore(class_id, name, 0, None, None, precision, None)
    by_level = [_average_precision(_at_level(outcomes, bit)[0], boxes, rule) for bit in LEVEL_BITS]
    recall, best = int(confident.sum()) / boxes, _best_threshold(correct, scores, boxes)
    curve = _precision_at(RECALL_LEVELS, correct, boxes).tolist()
    return ClassScore(class_id, name, boxes, by_level[0], fmean(by_level), precision, recall, best, curve)


def _at_level(outcomes: np.ndarray, bit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each detection is a true positive at this IoU level, and its score. Skip the ignored ones."""
    counted = outcomes[outcomes["ignored"] & bit == 0]
    return counted["correct"] & bit != 0, counted["score"]


def _average_precision(correct: np.ndarray, boxes: int, rule: str) -> float:
    levels = {"coco": RECALL_LEVELS, "voc07": VOC07_LEVELS, "voc": np.arange(1, boxes + 1) / boxes}[rule]
    return float(_precision_at(levels, correct, boxes).mean())


def _precision_at(recalls: np.ndarray, correct: np.ndarray, boxes: int) -> np.ndarray:
    """Return the interpolated precision: the highest precision at each recall or any higher one."""
    ranks = np.flatnonzero(correct) + 1
    hits = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / boxes, recalls)]


def _best_threshold(correct: np.ndarray, scores: np.ndarray, boxes: int) -> Threshold | None:
    """Return the threshold with the highest F1. It lies halfway between two adjacent, distinct scores."""
    if not correct.any():
        return None
    hits, kept, following = correct.cumsum(), np.arange(1, len(correct) + 1), np.append(scores[1:], MIN_SCORE)
    f1 = 2 * hits / (kept + boxes)
    last = np.where((following < scores) | (kept == len(correct)), f1, -1).argmax()
    thresh = (float(scores[last]) + float(following[last])) / 2
    return Threshold(thresh, float(hits[last] / kept[last]), float(hits[last] / boxes), float(f1[last]))
