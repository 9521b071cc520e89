"""Running a net over labelled images, and counting what it gets right."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.classifiers import ClassifierTally
from darknetpy.evaluation.detectors import MIN_SCORE, DetectorTally
from darknetpy.inference.predict import DEFAULT_NMS, ImageSize, class_name, class_scores, find_objects
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.network import Network

COCO_MAX_PER_CLASS = 100  # detections in one image

Progress = Callable[[int], object]  # is told how many more images are done
Watcher = Callable[[Sample, Candidates, ImageSize], object]  # is shown each image's detections


def tally_samples(
    net: Network,
    samples: Sequence[Sample],
    progress: Progress | None = None,
    names: Sequence[str] = (),
    rule: str = "coco",
    watcher: Watcher | None = None,
) -> DetectorTally | ClassifierTally:
    """`names` stand in for the net's own where it has none."""
    known, progress = net.names or names, progress or (lambda done: None)
    all_names = [*known, *(class_name(net, class_id) for class_id in range(len(known), net.model.classes))]
    if not net.model.is_detector:
        return _tally_classifier(net, samples, all_names, progress)
    tally = DetectorTally(all_names, rule)
    for limit, alike in groupby(sorted(samples, key=_max_per_class), _max_per_class):
        group = list(alike)
        results = find_objects(net, [sample.source for sample in group], MIN_SCORE, DEFAULT_NMS, limit)
        for sample, (found, size) in zip(group, results, strict=True):
            # An untrained net would fill a dense image's limit in every class.
            total = COCO_MAX_PER_CLASS * len(all_names) + 2 * len(sample.boxes)
            best = found.take(np.arange(min(len(found.score), total)))
            tally.add(best, sample.boxes, sample.difficult, sample.crowds)
            if watcher:
                watcher(sample, best, size)
            progress(1)
    return tally


def _max_per_class(sample: Sample) -> int:
    """COCO's limit, unless a class has more objects in the image. Powers of two let dense images share a batch."""
    objects = int(np.bincount(sample.boxes[:, 0].astype(np.intp)).max(initial=0))
    return COCO_MAX_PER_CLASS if objects <= COCO_MAX_PER_CLASS else 1 << (2 * objects - 1).bit_length()


def _tally_classifier(net: Network, samples: Sequence[Sample], names: list[str], progress: Progress) -> ClassifierTally:
    tally, labels = ClassifierTally(names), iter(sample.label for sample in samples)
    for scores in class_scores(net, [sample.source for sample in samples], leaves_only=True):
        tally.add(scores, np.fromiter(labels, np.intp, len(scores)))
        progress(len(scores))
    return tally
