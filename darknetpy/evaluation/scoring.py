"""Scoring a net on a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from darknetpy.data.datasets.class_names import are_numbers
from darknetpy.data.datasets.copies import report_copies, same_images
from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.holdout import find_split_record, scored_samples
from darknetpy.data.datasets.sample import Sample, readable_samples
from darknetpy.data.datasets.splits import split_name
from darknetpy.errors import DarknetError, log, warn
from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import RULES, DetectorScore
from darknetpy.evaluation.tables import split_title
from darknetpy.evaluation.tally import DetectionCallback, Progress, tally_samples
from darknetpy.network.model import Model
from darknetpy.network.network import Network

Score = DetectorScore | ClassifierScore


def evaluate(
    net: Network,
    data: str | PathLike[str],
    split: str | None = None,
    *,
    rule: str = "coco",
    thresh: float | None = None,
) -> Score:
    """Score a net on the test split, or else the validation split, or else every image that it was not trained on."""
    if rule not in RULES:
        raise DarknetError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    if not isinstance(net, Network):
        raise DarknetError(f"evaluate takes a net, not a {type(net).__name__}; pass darknetpy.load(...)")
    return score_samples(net, *open_for_scoring(net, data, split), rule, thresh)


def open_for_scoring(net: Network, data: str | PathLike[str], split: str | None) -> tuple[Dataset, str, list[Sample]]:
    """Return the dataset, with its classes numbered as the net's are, and the split and samples to score."""
    needs_training = split is not None and split_name(split) not in ("valid", "test")
    kind = not net.model.is_detector
    dataset = open_dataset(data, names=net.names or None, classification=kind, needs_training=needs_training)
    _check_classes(net.model, dataset)
    record = None if split and split.lower() == "all" else find_split_record(net.run_folder, dataset)
    split, samples = scored_samples(dataset, split, record)
    if not samples:
        raise DarknetError(f"the {split} split has no images; choose another split", dataset.source)
    report_copies({split: samples}, same_images({split: samples}), "")
    samples = _without_broken_images(samples, net, dataset)
    log.info(f"Scoring {len(samples)} images of {split_title(split)}")
    return dataset, split, samples


def score_samples(
    net: Network,
    dataset: Dataset,
    split: str,
    samples: Sequence[Sample],
    rule: str,
    thresh: float | None = None,
    progress: Progress | None = None,
    on_detections: DetectionCallback | None = None,
) -> Score:
    score = tally_samples(net, samples, progress, dataset.names, rule, on_detections, thresh, by_size=True).score()
    if isinstance(score, DetectorScore) and not any(row.boxes for row in score.classes):
        warn(f"these {len(samples)} images have no boxes, so mAP is 0; check the labels", dataset.source)
    return replace(score, split=split)


def _without_broken_images(samples: list[Sample], net: Network, dataset: Dataset) -> list[Sample]:
    """An unreadable image is an error, unless the run had the same broken file. That cannot flatter the score."""
    if broken := [sample for sample in samples if sample.facts.error]:
        record = find_split_record(net.run_folder, dataset)
        known = set(record.unchanged(broken) if record else ())
        if error := next((sample.facts.error for sample in broken if sample not in known), None):
            raise error
    return readable_samples(samples)


def _check_classes(model: Model, dataset: Dataset) -> None:
    """Check that the dataset's classes can be paired with the model's, by name or by number."""
    counts = f"the dataset has {len(dataset.names)} classes, but {model.cfg.path} has {model.classes}"
    remedy = "give the model's class names, in its order, with --names FILE (in Python, names= in load)"
    if len(dataset.names) > model.classes:
        raise DarknetError(f"{counts}; use the model that was trained on it", dataset.source)
    if len(dataset.names) < model.classes and not are_numbers(dataset.names):
        raise DarknetError(f"{counts}, so they cannot be matched by number; {remedy}", dataset.source)
    if dataset.is_order_guessed and model.classes > 1:
        raise DarknetError(f"the labels name their classes but do not number them; {remedy}", dataset.source)
