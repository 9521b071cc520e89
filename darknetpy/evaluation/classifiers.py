"""Top-1 and top-5 accuracy, and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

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

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class ClassifierTally:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.images = np.zeros(len(names), np.int64)
        self.correct = np.zeros(len(names), np.int64)
        self.in_top5 = 0
        self.confusion = np.zeros((len(names),) * 2, np.int64) if len(names) <= MAX_CLASSES_IN_MATRIX else None

    def add(self, scores: np.ndarray, labels: np.ndarray) -> None:
        """Count one batch. Equal scores are ranked by class id."""
        best = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        hits = best == labels[:, None]
        np.add.at(self.images, labels, 1)
        np.add.at(self.correct, labels, hits[:, 0])
        self.in_top5 += int(hits.sum())
        if self.confusion is not None:
            np.add.at(self.confusion, (labels, best[:, 0]), 1)

    def score(self) -> ClassifierScore:
        rows = zip(self.names, self.images.tolist(), self.correct.tolist(), strict=True)
        classes = [
            ClassAccuracy(class_id, name, images, correct / images if images else None)
            for class_id, (name, images, correct) in enumerate(rows)
        ]
        total, confusion = int(self.images.sum()), None if self.confusion is None else self.confusion.tolist()
        return ClassifierScore(int(self.correct.sum()) / total, self.in_top5 / total, total, classes, confusion)
