"""Runs a net over labelled images, and counts its correct and wrong predictions."""

from collections.abc import Callable, Sequence
from itertools import groupby, islice

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageSize
from darknetpy.evaluation.classifiers import ClassifierTally
from darknetpy.evaluation.detectors import MIN_SCORE, DetectorTally
from darknetpy.inference.predict import (
    apply_nms,
    class_name,
    class_scores,
    class_thresholds,
    clipped,
    find_candidates,
    per_class_nms,
    threshold_of,
)
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.network import Network

COCO_MAX_PER_CLASS = 100  # detections in one image
# An untrained head scores above MIN_SCORE at every cell and class, which would take NMS seconds for each image.
CANDIDATES_PER_DETECTION = 300

Progress = Callable[[int], object]  # called with the number of images just finished
DetectionCallback = Callable[[Sample, Candidates, ImageSize], object]  # called with each image's detections


def tally_samples(
    net: Network,
    samples: Sequence[Sample],
    progress: Progress | None = None,
    names: Sequence[str] = (),
    rule: str = "coco",
    on_detections: DetectionCallback | None = None,
    thresh: float | None = None,
    by_size: bool = False,
) -> DetectorTally | ClassifierTally:
    """Run the net on the samples, and return the counts. `names` is used if the net has no class names."""
    known, progress = net.names or names, progress or (lambda done: None)
    all_names = [*known, *(class_name(net, class_id) for class_id in range(len(known), net.model.classes))]
    if not net.model.is_detector:
        counts, rest = ClassifierTally(all_names), iter(samples)
        for scores in class_scores(net, [sample.source for sample in samples], leaves_only=True):
            counts.add(scores, list(islice(rest, len(scores))))
            progress(len(scores))
        return counts
    model, tally = net.model, DetectorTally(all_names, rule, threshold_of(net, thresh), class_thresholds(net, thresh))
    tally.doubt_only({int(class_id) for sample in samples for class_id in sample.boxes[:, 0].tolist()})
    for limit, alike in groupby(sorted(samples, key=_max_per_class), _max_per_class):
        group = list(alike)
        results = find_candidates(net, [sample.source for sample in group], MIN_SCORE, CANDIDATES_PER_DETECTION * limit)
        for sample, (found, size) in zip(group, results, strict=True):
            # Limit the total too, because an untrained net reaches a dense image's limit in every class.
            total = COCO_MAX_PER_CLASS * len(all_names) + 2 * len(sample.boxes)
            best, shown = clipped(per_class_nms(model, found, model.options.nms, limit).take(slice(total)), size), None
            if model.options.agnostic_nms:
                shown = clipped(apply_nms(model, found, model.options.nms, limit).take(slice(total)), size)
            tally.add(best, sample.boxes, sample.difficult, sample.crowds, shown, sample, size if by_size else None)
            if on_detections:
                on_detections(sample, best, size)
            progress(1)
    return tally


def _max_per_class(sample: Sample) -> int:
    """Return COCO's limit, or more if a class has more objects. A power of two lets dense images share a batch."""
    objects = int(np.bincount(sample.boxes[:, 0].astype(np.intp)).max(initial=0))
    return COCO_MAX_PER_CLASS if objects <= COCO_MAX_PER_CLASS else 1 << (2 * objects - 1).bit_length()
