"""Running a net over a split."""

from os import PathLike

from darknetpy.data.dataset import Dataset, open_dataset
from darknetpy.errors import DarknetError, log
from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import RULES, DetectorScore
from darknetpy.evaluation.tally import Progress, Watcher, tally_samples
from darknetpy.network.network import Network

Score = DetectorScore | ClassifierScore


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
