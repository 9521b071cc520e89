"""Sorts a model's mistakes by kind, after TIDE (Bolya et al. 2020), and picks the images that show them best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.matching import ImageGroundTruth, Overlaps
from darknetpy.layers.heads.base import Candidates

KINDS = MISSED, WRONG_CLASS, DUPLICATE, BADLY_PLACED, BACKGROUND = (
    "missed",
    "wrong_class",
    "duplicate",
    "badly_placed",
    "background",
)
NEAR_IOU = 0.1  # A detection that overlaps no box of its class this much lies on the background.
MAX_WORST_IMAGES = 150


@dataclass(frozen=True, slots=True)
class Mistake:
    """A missed object has no `predicted` class or score. A box is (centre x, centre y, w, h), in image fractions."""

    kind: str
    true: int | None
    predicted: int | None
    score: float | None
    box: tuple[float, ...] | None

    @property
    def classes(self) -> list[int]:
        return sorted({class_id for class_id in (self.true, self.predicted) if class_id is not None})

    def as_json(self) -> dict[str, Any]:
        box = self.box and list(self.box)
        return {"kind": self.kind, "true": self.true, "predicted": self.predicted, "score": self.score, "box": box}


@dataclass(frozen=True, slots=True)
class ImageMistakes:
    sample: Sample
    mistakes: list[Mistake]
    correct: Candidates | None = field(default=None, compare=False)  # a detector's true positives

    def as_json(self) -> dict[str, Any]:
        return {"image": str(self.sample.image), "mistakes": [mistake.as_json() for mistake in self.mistakes]}


def find_mistakes(
    found: Candidates, correct: np.ndarray, ignored: np.ndarray, overlaps: Overlaps, truth: ImageGroundTruth
) -> tuple[list[Mistake], list[int]]:
    """Explain each false positive and false negative at IoU 0.5. `found` is best first, and the flags are its matches.

    Also return the classes of the missed objects on which no other class was detected either.
    """
    is_free, is_confused, mistakes = ~truth.optional, np.zeros(len(truth.box), bool), []
    for index, (class_id, score, box) in enumerate(zip(*(each.tolist() for each in found[1:]), strict=True)):
        close = [overlap for overlap in overlaps.get(index, ()) if not overlap.is_crowd]
        if correct[index]:
            is_free[max(overlap for overlap in close if overlap.is_same_class and is_free[overlap.row]).row] = False
        elif not ignored[index]:
            true: int | None
            if close:
                best = max(close, key=lambda overlap: (overlap.iou, overlap.is_same_class))
                kind, true = DUPLICATE if best.is_same_class else WRONG_CLASS, int(truth.class_id[best.row])
                is_confused[best.row] |= not best.is_same_class
            else:
                own = truth.box[(truth.class_id == class_id) & ~truth.crowd]
                is_near = (box_iou(own, np.array(box)) >= NEAR_IOU).any()
                kind, true = (BADLY_PLACED, class_id) if is_near else (BACKGROUND, None)
            mistakes.append(Mistake(kind, true, class_id, score, tuple(box)))
    missed = zip(truth.class_id[is_free].tolist(), truth.box[is_free].tolist(), strict=True)
    mistakes += [Mistake(MISSED, class_id, None, None, tuple(box)) for class_id, box in missed]
    return mistakes, truth.class_id[is_free & ~is_confused].tolist()


def worst_images(images: Sequence[ImageMistakes]) -> list[ImageMistakes]:
    """Return the images with the most mistakes, worst first. Classes and kinds take turns, so that all appear."""
    ranked = sorted(images, key=lambda image: (-len(image.mistakes), -(image.mistakes[0].score or 0)))
    groups = defaultdict(list)
    for rank, image in enumerate(ranked):
        for key in dict.fromkeys((mistake.kind, *mistake.classes[:1]) for mistake in image.mistakes):
            groups[key].append(rank)
    in_turns = dict.fromkeys(rank for turn in zip_longest(*groups.values()) for rank in turn if rank is not None)
    return [ranked[rank] for rank in sorted(islice(in_turns, MAX_WORST_IMAGES))]
