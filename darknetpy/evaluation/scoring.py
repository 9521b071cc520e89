"""Scoring a net on a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from darknetpy.data.cache import readable_samples
from darknetpy.data.datasets.dataset import Dataset, are_numbers, open_dataset
from darknetpy.data.datasets.discover import discover, has_labels
from darknetpy.data.datasets.files import find_images
from darknetpy.data.datasets.holdout import find_split_record, scored_samples
from darknetpy.data.datasets.idx import find_idx_files
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.video import is_video_name
from darknetpy.errors import DarknetError, UnreadableError, log, warn
from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import RULES, DetectorScore
from darknetpy.evaluation.tables import split_title
from darknetpy.evaluation.tally import DetectionCallback, Progress, tally_samples
from darknetpy.layers.heads.base import Candidates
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


def is_labelled(path: Path, net: Network) -> bool:
    """Return whether `path` is a labelled dataset for this net, rather than unlabelled images or a video."""
    if is_video_name(path.name) and not path.is_dir():
        return False
    if (path.is_dir() and find_idx_files(path)) or has_labels(path):
        return True
    if net.model.is_detector or not path.is_dir():
        return False
    in_class_folders = any(image.parent != path for image in find_images(path))
    return in_class_folders or discover(path, classification=True).names_file is not None


def open_for_scoring(net: Network, data: str | PathLike[str], split: str | None) -> tuple[Dataset, str, list[Sample]]:
    """Return the dataset, with its classes numbered as the net's are, and the split and samples to score."""
    dataset = open_dataset(data, names=net.names or None, classification=not net.model.is_detector)
    _check_classes(net.model, dataset)
    record = None if split and split.lower() == "all" else find_split_record(net.run_folder, dataset)
    split, samples = scored_samples(dataset, split, record)
    if not samples:
        raise DarknetError(f"the {split} split has no images; choose another split", dataset.source)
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
    """Score the net on these samples. An unreadable image is an error, unless training has left it out already."""
    watched: set[Sample] = set()

    def watch_once(sample: Sample, found: Candidates, size: tuple[int, int]) -> None:
        if on_detections and sample not in watched:
            watched.add(sample)
            on_detections(sample, found, size)

    try:
        score = tally_samples(net, samples, progress, dataset.names, rule, watch_once, thresh).score()
    except UnreadableError:
        # A file that was broken before the model existed was not picked to suit it, so it cannot flatter the score.
        record = find_split_record(net.run_folder, dataset)
        unchanged = record.unchanged(samples) if record else []
        if not (broken := set(unchanged).difference(readable_samples(unchanged))):
            raise
        samples = [sample for sample in samples if sample not in broken]
        score = tally_samples(net, samples, None, dataset.names, rule, watch_once, thresh).score()
    if isinstance(score, DetectorScore) and not any(row.boxes for row in score.classes):
        warn(f"these {len(samples)} images have no boxes, so mAP is 0; check the labels", dataset.source)
    return replace(score, split=split)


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
