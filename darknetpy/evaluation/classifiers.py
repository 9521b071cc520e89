"""Top-1 and top-5 accuracy, and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.label_mistakes import (
    CONFIDENT_CLASS,
    LabelMistake,
    examples_as_json,
    most_likely,
)
from darknetpy.evaluation.mistakes import (
    WRONG_CLASS,
    ImageMistakes,
    Mistake,
    worst_images,
)

MAX_CLASSES_IN_MATRIX = 1024


@dataclass(frozen=True)
class ClassAccuracy:
    class_id: int
    name: str
    images: int
    top1: float | None  # None if the class has no images


@dataclass(frozen=True)
class ClassifierScore:
    top1: float
    top5: float
    images: int
    classes: list[ClassAccuracy]
    confusion: list[list[int]] | None  # [true class][predicted class]; None for too many classes
    images_with_mistakes: int
    worst_images: list[ImageMistakes] = field(repr=False, compare=False)
    likely_label_mistakes: list[LabelMistake] = field(repr=False, compare=False)
    split: str = "valid"  # the one that was scored

    def as_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, worst_images=[], likely_label_mistakes=[]))
        names = [row.name for row in self.classes]
        return fields | examples_as_json(self.worst_images, self.likely_label_mistakes, names)


class ClassifierTally:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.images = np.zeros(len(names), np.int64)
        self.correct = np.zeros(len(names), np.int64)
        self.in_top5 = 0
        self.confusion = np.zeros((len(names),) * 2, np.int64) if len(names) <= MAX_CLASSES_IN_MATRIX else None
        self.faulty: list[ImageMistakes] = []

    def add(self, scores: np.ndarray, samples: Sequence[Sample]) -> None:
        """Count one batch. Equal scores are ranked by class id."""
        labels = np.array([sample.label for sample in samples], np.intp)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        hits = best == labels[:, None]
        np.add.at(self.images, labels, 1)
        np.add.at(self.correct, labels, hits[:, 0])
        self.in_top5 += int(hits.sum())
        for row in np.flatnonzero(~hits[:, 0]).tolist():
            predicted = int(best[row, 0])
            score = float(np.nan_to_num(scores[row, predicted]))
            self.faulty.append(
                ImageMistakes(samples[row], [Mistake(WRONG_CLASS, samples[row].label, predicted, score, None)])
            )
        if self.confusion is not None:
            np.add.at(self.confusion, (labels, best[:, 0]), 1)

    def score(self) -> ClassifierScore:
        rows = zip(self.names, self.images.tolist(), self.correct.tolist(), strict=True)
        classes = [
            ClassAccuracy(class_id, name, images, correct / images if images else None)
            for class_id, (name, images, correct) in enumerate(rows)
        ]
        total, confusion = int(self.images.sum()), None if self.confusion is None else self.confusion.tolist()
        doubted = (
            LabelMistake(image.sample, each, each.score or 0) for image in self.faulty for each in image.mistakes
        )
        likely = most_likely(each for each in doubted if each.suspicion >= CONFIDENT_CLASS)
        examples = len(self.faulty), worst_images(self.faulty), likely
        return ClassifierScore(
            int(self.correct.sum()) / total, self.in_top5 / total, total, classes, confusion, *examples
        )
