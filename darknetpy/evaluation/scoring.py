"""Running a net over a split."""

from collections.abc import Callable, Sequence
from os import PathLike

import numpy as np

from darknetpy.data.dataset import Dataset, Sample, open_dataset
from darknetpy.errors import DarknetError, log
from darknetpy.evaluation.classifiers import ClassifierScore, ClassifierTally
from darknetpy.evaluation.detectors import LEAST_SCORE, MOST_PER_CLASS, RULES, DetectorScore, DetectorTally
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.detect import DEFAULT_NMS, ImageSize, class_name, class_scores, find_objects
from darknetpy.network.network import Network

Score = DetectorScore | ClassifierScore
Progress = Callable[[int], object]  # is told how many more images are done
Watcher = Callable[[Sample, Candidates, ImageSize], object]  # is shown each image's detections


def evaluate(
    net: Network,
    data: str | PathLike[str] | Dataset,
    split: str | None = None,
    *,
    rule: str = "coco",
    progress: Progress | None = None,
    watcher: Watcher | None = None,
) -> Score:
    """Score a net on a data set: on the validation split, unless `split` names another."""
    if rule not in RULES:
        raise DarknetError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    if not isinstance(net, Network):
        raise DarknetError(f"evaluate takes a net, not a {type(net).__name__}; pass darknetpy.load(...)")
    model = net.model
    if not isinstance(data, Dataset):
        data = open_dataset(data, names=net.names or None, classification=not model.is_detector, scoring=True)
    if data.is_classification == model.is_detector:
        wanted = "boxes" if model.is_detector else "one class for each image"
        raise DarknetError(f"{data.source}: the labels do not suit {model.cfg.path}; it needs {wanted}")
    if len(data.names) > model.classes:
        raise DarknetError(
            f"{data.source} has {len(data.names)} classes, but {model.cfg.path} has {model.classes}; "
            "use the model that was trained on this data, or give its names"
        )
    if len(data.names) < model.classes:
        log.warning(
            f"{data.source} has {len(data.names)} classes and {model.cfg.path} has {model.classes}, so ids are taken "
            "to mean the same in both; give the model's names to match them by name"
        )
    split = split or data.scored_split
    samples = data.split(split)
    if not samples:
        raise DarknetError(f"{data.source}: the {split} split has no images; choose another split")
    score = tally_samples(net, samples, progress, data.names, rule, watcher).score()
    if isinstance(score, DetectorScore) and not any(row.boxes for row in score.classes):
        log.warning(f"{data.source}: these {len(samples)} images have no boxes to find, so mAP is 0; check the labels")
    return score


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
    results = find_objects(net, [sample.source for sample in samples], LEAST_SCORE, DEFAULT_NMS, MOST_PER_CLASS)
    for sample, (found, size) in zip(samples, results, strict=True):
        tally.add(found, sample.boxes, sample.difficult, sample.crowds)
        if watcher:
            watcher(sample, found, size)
        progress(1)
    return tally


def _tally_classifier(net: Network, samples: Sequence[Sample], names: list[str], progress: Progress) -> ClassifierTally:
    tally, labels = ClassifierTally(names), iter(sample.label for sample in samples)
    for scores in class_scores(net, [sample.source for sample in samples], leaves_only=True):
        tally.add(scores, np.fromiter(labels, np.intp, len(scores)))
        progress(len(scores))
    return tally
