"""A model's results image by image, from which its score on any resample of the images follows."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Protocol, cast

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.detectors import DetectorTally, precisions_by_level
from darknetpy.evaluation.tally import Progress, tally_samples
from darknetpy.inference.predict import class_scores
from darknetpy.network.network import Network

ClassIds = dict[int, int]  # the model's id of each shared class of the dataset


class Results(Protocol):
    metrics: tuple[str, ...]

    def scores(self, repeats: np.ndarray) -> np.ndarray:
        """Count each image so many times. Return a row for each metric: the whole score, then that of each class."""


class DetectorResults:
    metrics: tuple[str, ...] = "mAP@0.5", "mAP@0.5:0.95"

    def __init__(self, net: Network, samples: Sequence[Sample], ids: ClassIds, progress: Progress) -> None:
        numbers = {_renumbered(sample, ids): number for number, sample in enumerate(samples)}
        order: list[int] = []
        tally = tally_samples(net, list(numbers), progress, on_detections=lambda each, *_: order.append(numbers[each]))
        parts = cast(DetectorTally, tally).outcomes
        outcomes, images = np.concatenate(parts), np.repeat(order, list(map(len, parts)))
        labels = np.concatenate([each.boxes[~each.difficult, 0] for each in numbers])
        labelled = np.repeat(np.arange(len(samples)), [(~each.difficult).sum() for each in numbers])
        self._classes = []
        for class_id in ids.values():
            own = np.flatnonzero(outcomes["class_id"] == class_id)
            own = own[np.argsort(-outcomes["score"][own], kind="stable")]
            own = own[: np.flatnonzero(outcomes["correct"][own]).max(initial=-1) + 1]  # The rest cannot change AP.
            self._classes.append((outcomes[own], images[own], labelled[labels == class_id]))

    def scores(self, repeats: np.ndarray) -> np.ndarray:
        rows = np.full((len(self._classes), 2), np.nan)
        for row, (outcomes, images, labelled) in zip(rows, self._classes, strict=True):
            if boxes := int(repeats[labelled].sum()):
                levels = precisions_by_level(outcomes.repeat(repeats[images]), boxes, "coco")
                row[:] = levels[0], fmean(levels)
        known = rows[~np.isnan(rows[:, 0])]
        return np.vstack([known.mean(axis=0) if len(known) else [np.nan] * 2, rows]).T


class ClassifierResults:
    """A model chooses among the shared classes only, or the one that knows more would be at a disadvantage."""

    metrics: tuple[str, ...] = ("top-1",)

    def __init__(self, net: Network, samples: Sequence[Sample], ids: ClassIds, progress: Progress) -> None:
        places, chosen = {class_id: place for place, class_id in enumerate(ids)}, []
        for scores in class_scores(net, [sample.source for sample in samples], leaves_only=True):
            chosen.append(scores[:, list(ids.values())].argmax(axis=1))
            progress(len(scores))
        self._labels, self._classes = np.array([places[sample.label or 0] for sample in samples]), len(ids)
        self._is_right = np.concatenate(chosen) == self._labels

    def scores(self, repeats: np.ndarray) -> np.ndarray:
        hits, images = (np.bincount(self._labels, each, self._classes) for each in (repeats * self._is_right, repeats))
        return np.r_[hits.sum() / images.sum(), hits / np.where(images, images, np.nan)][None]


def _renumbered(sample: Sample, ids: ClassIds) -> Sample:
    def shared(rows: np.ndarray) -> np.ndarray:
        rows = rows[np.isin(rows[:, 0], list(ids))]
        rows[:, 0] = [ids[class_id] for class_id in rows[:, 0].astype(int).tolist()]
        return rows

    difficult = sample.difficult[np.isin(sample.boxes[:, 0], list(ids))]
    return replace(sample, boxes=shared(sample.boxes), difficult=difficult, crowds=shared(sample.crowds))
