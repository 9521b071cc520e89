"""Finds the labels that a model confidently disagrees with: missing, of the wrong class, or misplaced."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.matching import IOU_LEVELS, ImageGroundTruth, Overlaps
from darknetpy.evaluation.mistakes import BACKGROUND, BADLY_PLACED, NEAR_IOU, WRONG_CLASS, ImageMistakes, Mistake
from darknetpy.layers.heads.base import Candidates

MAX_LISTED = 50
MIN_SUSPICION = 0.25
CONFIDENT_CLASS = 0.9  # A classifier's scores run high, since they add up to 1.
SAME_IOU, AGREEING_IOU = IOU_LEVELS[0], 0.65  # for two boxes of one object; for a label that needs no look
UNLABELLED_WEIGHT = 2 / 3  # A box on nothing is the model's own mistake more often than the other kinds are.
# Tight and loose boxes are a matter of habit. A slip moves both edges the same way, or changes the size greatly.
CLEAR_SHIFT, USUAL_IOU, CLEAR_IOU = 0.25, 0.55, 0.05


@dataclass(frozen=True, slots=True)
class LabelMistake:
    """`mistake` is the model's, if the label is right. `row` numbers the label among the sample's boxes."""

    sample: Sample
    mistake: Mistake
    suspicion: float  # from 0 to 1
    row: int | None = None

    @property
    def line(self) -> int | str | None:
        return self.sample.origin and self.sample.origin.line_of(self.row)

    def correction(self, names: Sequence[str]) -> str:
        """Say what to change, with any box in the units of the label's file."""
        true, predicted, box = names[self.mistake.true or 0], names[self.mistake.predicted or 0], self.mistake.box
        if self.mistake.kind == WRONG_CLASS or box is None:
            return f"Change the class from {true} to {predicted}"
        place = " ".join(f"{value:.4f}" for value in box)
        if (coco := self.sample.coco) and (stated := coco.size or self.sample.size):
            centre, sides = np.reshape(box, (2, 2)) * stated
            place = "bbox [{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(*centre - sides / 2, *sides)
        elif self.sample.origin and self.sample.origin.has_pixels and (size := self.sample.size):
            centre, sides = np.reshape(box, (2, 2)) * size
            place = "left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}".format(
                *centre - sides / 2, *centre + sides / 2
            )
        return f"Add a label of {predicted} at {place}" if self.row is None else f"Move this {true} to {place}"

    def as_json(self, names: Sequence[str]) -> dict[str, Any]:
        return {
            "image": str(self.sample.image),
            **self.mistake.as_json(),
            "suspicion": self.suspicion,
            "label_file": self.sample.origin and str(self.sample.origin.file),
            "line": self.line,
            "label_box": None if self.row is None else self.sample.boxes[self.row, 1:].tolist(),
            "correction": self.correction(names),
        }


def most_likely(mistakes: Iterable[LabelMistake]) -> list[LabelMistake]:
    return heapq.nlargest(MAX_LISTED, mistakes, key=lambda each: each.suspicion)


def find_label_mistakes(
    sample: Sample, found: Candidates, overlaps: Overlaps, truth: ImageGroundTruth, thresholds: np.ndarray
) -> Iterator[LabelMistake]:
    """`found` is best first, and has weak detections too, since those that agree with a label speak for it."""
    is_free, is_open = ~truth.crowd, found.score > thresholds[found.class_id]
    for index, own in overlaps.items():
        agreeing = [each for each in own if each.is_same_class and each.iou >= AGREEING_IOU and is_free[each.row]]
        if agreeing:
            is_free[max(agreeing).row] = False
        is_open[index] &= not (agreeing or any(each.is_crowd for each in own))
    for index in np.flatnonzero(is_open)[:MAX_LISTED].tolist():
        if not (box_iou(found.box[:index], found.box[index]) > SAME_IOU).any():  # A better box speaks for the object.
            kind, row, weight = _explain(found, index, truth, is_free)
            class_id, score = int(found.class_id[index]), float(found.score[index])
            mistake = Mistake(
                kind,
                None if row is None else int(truth.class_id[row]),
                class_id,
                score,
                tuple(found.box[index].tolist()),
            )
            if score * weight >= MIN_SUSPICION:
                yield LabelMistake(sample, mistake, score * weight, row)


def _explain(
    found: Candidates, index: int, truth: ImageGroundTruth, is_free: np.ndarray
) -> tuple[str, int | None, float]:
    """Return what would be wrong with the labels if this detection were right, which label, and how clearly so."""
    box, is_own = found.box[index], truth.class_id == found.class_id[index]
    ious = box_iou(truth.box, box) * ~truth.crowd
    best, nearest_own = (float(each.max(initial=0)) for each in (ious, ious * is_own * is_free))

    def doubt(row: int, least_iou: float) -> float:
        agrees = (found.class_id == truth.class_id[row]) & (box_iou(found.box, truth.box[row]) > least_iou)
        return 1 - float(found.score[agrees].max(initial=0) / found.score[index])

    if best >= SAME_IOU > nearest_own and not is_own[row := int(ious.argmax())]:
        return WRONG_CLASS, row, doubt(row, SAME_IOU)
    if nearest_own < NEAR_IOU:
        return BACKGROUND, None, UNLABELLED_WEIGHT * (1 - best)
    label = truth.box[row := int((ious * is_own * is_free).argmax())]
    shift = ((abs(label[:2] - box[:2]) - abs(label[2:] - box[2:]) / 2) / box[2:]).max()  # of the edge that moved less
    clearness = np.clip(max(shift / CLEAR_SHIFT, (USUAL_IOU - nearest_own) / (USUAL_IOU - CLEAR_IOU)), 0, 1)
    return BADLY_PLACED, row, float(clearness) * doubt(row, max(SAME_IOU, nearest_own + 0.1))


def examples_as_json(
    worst: Iterable[ImageMistakes], likely: Iterable[LabelMistake], names: Sequence[str]
) -> dict[str, Any]:
    return {
        "worst_images": [each.as_json() for each in worst],
        "likely_label_mistakes": [each.as_json(names) for each in likely],
    }
