"""Computes a detector's average precision (AP), curves, best thresholds, confusion matrix and mistakes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.classifiers import MAX_CLASSES_IN_MATRIX
from darknetpy.evaluation.label_mistakes import (
    LabelMistake,
    examples_as_json,
    find_label_mistakes,
    most_likely,
)
from darknetpy.evaluation.matching import (
    LEVEL_BITS,
    ImageGroundTruth,
    Overlaps,
    find_overlaps,
    match_coco,
    match_voc,
)
from darknetpy.evaluation.mistakes import (
    KINDS,
    MISSED,
    WRONG_CLASS,
    ImageMistakes,
    find_mistakes,
    worst_images,
)
from darknetpy.evaluation.threshold import choose_offset, choose_threshold, f1_at
from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.net import DEFAULT_THRESH

MIN_SCORE = 0.001  # as in published COCO scores
SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}  # COCO's, as the root of the area in pixels
RULES = ("coco", "voc", "voc07")
RECALL_LEVELS = np.linspace(0, 1, 101)
F1_THRESHOLDS = np.arange(1, 100) / 100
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
    """One class's scores. Precision and recall are those of `detect`'s output, at IoU 0.5. None is undefined."""

    class_id: int
    name: str
    boxes: int
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None
    tp: int
    fp: int
    fn: int
    best: Threshold | None = None  # the one with the highest F1
    curve: list[float] = field(default_factory=list, repr=False)  # precision at RECALL_LEVELS


@dataclass(frozen=True)
class SizeScore:
    """The scores on the objects of one size. They are None if there are none."""

    boxes: int
    map50: float | None
    map50_95: float | None


@dataclass(frozen=True)
class DetectorScore:
    """A detector's scores. mAP is the mean over the classes that have ground-truth boxes."""

    map50: float
    map50_95: float
    images: int
    rule: str
    thresh: float  # of precision, recall and the confusion matrix
    classes: list[ClassScore]
    confusion: list[list[int]] | None = field(repr=False)  # [true][predicted], the last being background
    best: Threshold | None  # the one with the highest F1 of all classes together
    f1_curve: list[float] = field(repr=False)  # at F1_THRESHOLDS
    mistakes: dict[str, int]  # by kind
    images_with_mistakes: int
    worst_images: list[ImageMistakes] = field(repr=False, compare=False)
    likely_label_mistakes: list[LabelMistake] = field(repr=False, compare=False)
    sizes: dict[str, SizeScore] = field(default_factory=dict)
    split: str = "valid"  # the one that was scored
    class_thresholds: dict[int, float] = field(default_factory=dict)  # by id, where they differ from `thresh`

    def describe_thresholds(self) -> str:
        others = ", ".join(f"{own:g} for {self.classes[index].name}" for index, own in self.class_thresholds.items())
        return f"{self.thresh:g} ({others})" if others else f"{self.thresh:g}"

    def as_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, worst_images=[], likely_label_mistakes=[]))
        for row in fields["classes"]:
            del row["curve"]
        names = [row.name for row in self.classes]
        return fields | examples_as_json(self.worst_images, self.likely_label_mistakes, names)


class DetectorTally:
    def __init__(
        self,
        names: Sequence[str],
        rule: str = "coco",
        thresh: float = DEFAULT_THRESH,
        by_class: Sequence[float] | np.ndarray = (),
    ) -> None:
        """`by_class` has the thresholds of the first classes, which may differ from `thresh`."""
        self.names, self.rule, self.thresh = names, rule, thresh
        self._thresholds = [*map(float, by_class), *[thresh] * (len(names) - len(by_class))]
        self.boxes = np.zeros(len(names), np.int64)
        self.outcomes: list[np.ndarray] = []  # of each image, after NMS within each class, as AP requires
        self.shown: list[np.ndarray] = []  # the same for the detections of `detect`
        self.confusion = np.zeros((len(names) + 1,) * 2, np.int64) if len(names) <= MAX_CLASSES_IN_MATRIX else None
        self.mistakes = dict.fromkeys(KINDS, 0)
        self._sized_boxes = {name: np.zeros_like(self.boxes) for name in SIZES}
        self._sized_outcomes = defaultdict[str, list[np.ndarray]](list)
        self.faulty: list[ImageMistakes] = []
        self._doubting_thresholds = np.array(self._thresholds)
        self._label_mistakes: list[LabelMistake] = []

    def doubt_only(self, class_ids: Collection[int]) -> None:
        """Suggest no label of another class. A model may know classes that the dataset never set out to label."""
        self._doubting_thresholds[np.isin(np.arange(len(self.names)), list(class_ids), invert=True)] = np.inf

    def add(
        self,
        found: Candidates,
        boxes: np.ndarray,
        difficult: np.ndarray,
        crowds: np.ndarray = _NO_CROWDS,
        shown: Candidates | None = None,
        sample: Sample | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        """Add one image: its detections, best first, and its ground truth as rows of (class, x, y, w, h).

        `shown` are the detections of `detect`, if its NMS differs from the one within each class. With its
        `sample`, the image can be listed among the worst, and with its `size` too, its objects are scored by theirs
        and its labels are checked.
        """
        ground_truth = ImageGroundTruth.of(boxes, difficult, crowds)
        np.add.at(self.boxes, ground_truth.class_id[~ground_truth.optional], 1)
        self.outcomes.append(outcomes := self._match(found, overlaps := find_overlaps(found, ground_truth)))
        if size:
            self._add_by_size(found, ground_truth, overlaps, size)
        if size and sample:
            doubted = find_label_mistakes(sample, found, overlaps, ground_truth, self._doubting_thresholds)
            self._label_mistakes = most_likely([*self._label_mistakes, *doubted])
        shown = found if shown is None else shown
        is_confident = shown.score > np.array(self._thresholds, shown.score.dtype)[shown.class_id]
        if not is_confident[: (count := int(is_confident.sum()))].all():
            shown = shown.take(np.argsort(~is_confident, kind="stable"))  # Each class keeps its own order.
        if shown is not found:
            outcomes = self._match(shown, overlaps := find_overlaps(shown, ground_truth))
        self.shown.append(outcomes)
        confident = shown.take(slice(count))
        correct, ignored = (outcomes[flags][:count] & LEVEL_BITS[0] != 0 for flags in ("correct", "ignored"))
        mistakes, unseen = find_mistakes(confident, correct, ignored, overlaps, ground_truth)
        for mistake in mistakes:
            self.mistakes[mistake.kind] += 1
        if mistakes and sample:
            self.faulty.append(ImageMistakes(sample, mistakes, confident.take(correct)))
        if self.confusion is not None:
            # Every wrong class on an object counts, also if the object was found under its right class too.
            wrong = [(m.true if m.kind == WRONG_CLASS else -1, m.predicted) for m in mistakes if m.kind != MISSED]
            for pair in (*((i, i) for i in confident.class_id[correct]), *wrong, *((i, -1) for i in unseen)):
                self.confusion[pair] += 1

    def _add_by_size(
        self, found: Candidates, ground_truth: ImageGroundTruth, overlaps: Overlaps, size: tuple[int, int]
    ) -> None:
        """As in COCO, objects of another size need not be found, and false detections of another size do not count."""
        # A box on a limit has both sizes, and rounding keeps it there.
        true_sides, sides = (
            np.sqrt((box[:, 2:] * size).prod(axis=1)).round(4) for box in (ground_truth.box, found.box)
        )
        for name, (low, high) in SIZES.items():
            required = ~ground_truth.optional & (low <= true_sides) & (true_sides <= high)
            np.add.at(self._sized_boxes[name], ground_truth.class_id[required], 1)
            own = {key: [o._replace(is_required=required[o.row]) for o in row] for key, row in overlaps.items()}
            outcomes, is_other = self._match(found, own), (sides < low) | (sides > high)
            outcomes["ignored"][is_other] = ~outcomes["correct"][is_other]
            self._sized_outcomes[name].append(outcomes)

    def _size_score(self, name: str) -> SizeScore:
        pairs = zip(self._by_class(self._sized_outcomes[name]), self._sized_boxes[name].tolist(), strict=True)
        aps = [precisions_by_level(outcomes, boxes, self.rule) for outcomes, boxes in pairs if boxes]
        means = (fmean(row[0] for row in aps), fmean(map(fmean, aps))) if aps else (None, None)
        return SizeScore(int(self._sized_boxes[name].sum()), *means)

    def _match(self, found: Candidates, overlaps: Overlaps) -> np.ndarray:
        match = match_coco if self.rule == "coco" else match_voc
        outcomes = np.zeros(len(found.score), OUTCOME)
        outcomes["class_id"], outcomes["score"] = found.class_id, found.score
        outcomes["correct"], outcomes["ignored"] = match(overlaps, len(outcomes))
        return outcomes

    def best_threshold(self) -> float:
        """Return the threshold that suits all the classes together."""
        return choose_threshold(*_at_level(np.concatenate(self.shown), LEVEL_BITS[0]), int(self.boxes.sum()))

    def threshold_offsets(self, shared: float, noise: float) -> list[float]:
        """Return what each class should add to the shared threshold."""
        pairs = zip(self._by_class(self.shown), self.boxes.tolist(), strict=True)
        return [choose_offset(*_at_level(shown, LEVEL_BITS[0]), boxes, shared, noise) for shown, boxes in pairs]

    def _by_class(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        outcomes = np.concatenate(parts)
        outcomes = outcomes[np.lexsort((-outcomes["score"], outcomes["class_id"]))]
        return np.split(outcomes, np.searchsorted(outcomes["class_id"], np.arange(1, len(self.names))))

    def score(self) -> DetectorScore:
        rows = zip(self.names, self.boxes.tolist(), *map(self._by_class, (self.outcomes, self.shown)), strict=True)
        classes = [
            _class_score(class_id, name, boxes, outcomes, shown, self.rule, self._thresholds[class_id])
            for class_id, (name, boxes, outcomes, shown) in enumerate(rows)
        ]
        map50 = fmean([row.ap50 for row in classes if row.ap50 is not None] or [0])
        map50_95 = fmean([row.ap50_95 for row in classes if row.ap50_95 is not None] or [0])
        confusion = None if self.confusion is None else self.confusion.tolist()
        correct, scores = _at_level(np.concatenate(self.shown), LEVEL_BITS[0])
        order, boxes = np.argsort(-scores, kind="stable"), int(self.boxes.sum())
        return DetectorScore(
            *(map50, map50_95, len(self.outcomes), self.rule, self.thresh, classes, confusion),
            best=_best_threshold(correct[order], scores[order], boxes),
            f1_curve=f1_at(F1_THRESHOLDS, correct, scores, boxes)[0].tolist(),
            mistakes=dict(self.mistakes),
            images_with_mistakes=len(self.faulty),
            worst_images=worst_images(self.faulty),
            likely_label_mistakes=self._label_mistakes,
            class_thresholds={i: own for i, own in enumerate(self._thresholds) if not np.isclose(own, self.thresh)},
            sizes={name: self._size_score(name) for name in self._sized_outcomes},
        )


def _class_score(
    class_id: int, name: str, boxes: int, outcomes: np.ndarray, shown: np.ndarray, rule: str, thresh: float
) -> ClassScore:
    correct, scores = _at_level(shown, LEVEL_BITS[0])
    confident = correct[scores > thresh]
    precision = float(confident.mean()) if len(confident) else None
    counts = (tp := int(confident.sum())), len(confident) - tp, boxes - tp
    if not boxes:
        return ClassScore(class_id, name, 0, None, None, precision, None, *counts)
    by_level = precisions_by_level(outcomes, boxes, rule)
    recall, best = tp / boxes, _best_threshold(correct, scores, boxes)
    curve = precision_at(RECALL_LEVELS, _at_level(outcomes, LEVEL_BITS[0])[0], boxes).tolist()
    return ClassScore(class_id, name, boxes, by_level[0], fmean(by_level), precision, recall, *counts, best, curve)


def precisions_by_level(outcomes: np.ndarray, boxes: int, rule: str) -> list[float]:
    return [_average_precision(_at_level(outcomes, bit)[0], boxes, rule) for bit in LEVEL_BITS]


def _at_level(outcomes: np.ndarray, bit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each detection is a true positive at this IoU level, and its score. Skip the ignored ones."""
    counted = outcomes[outcomes["ignored"] & bit == 0]
    return counted["correct"] & bit != 0, counted["score"]


def _average_precision(correct: np.ndarray, boxes: int, rule: str) -> float:
    levels = {"coco": RECALL_LEVELS, "voc07": VOC07_LEVELS, "voc": np.arange(1, boxes + 1) / boxes}[rule]
    return float(precision_at(levels, correct, boxes).mean())


def precision_at(recalls: np.ndarray, correct: np.ndarray, boxes: int) -> np.ndarray:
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
