"""Darknet's commands, with the original's arguments. Each operation imports only what it needs."""

import os
import re
from pathlib import Path

import click

from darknetpy.darknet.flags import DarknetCommand, Flags, key_of
from darknetpy.darknet.images import classify_images, detect_in_images, head_lines
from darknetpy.darknet.models import (
    Settings,
    check_hier,
    check_kind,
    coco_data_names,
    names_in,
    open_net,
    validation_samples,
)
from darknetpy.darknet.output import show
from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.descriptions import images_in_data_file
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.addresses import UNSUPPORTED, is_address, may_be_address
from darknetpy.formats.datafile import read_data_file
from darknetpy.formats.names import read_names
from darknetpy.inference.load import Net
from darknetpy.network.model_files import find_names, is_model
from darknetpy.zoo.pretrained import weights_file

DETECTOR_USAGE = {
    "train": "DATA CFG [WEIGHTS]",
    "test": "DATA CFG WEIGHTS [IMAGE]",
    "demo": "DATA CFG WEIGHTS [VIDEO]",
    "map": "DATA CFG WEIGHTS",
    "valid": "DATA CFG WEIGHTS",
    "calc_anchors": "DATA [CFG] [WEIGHTS]",  # Some scripts give all three, and the original ignores the last two.
}
CLASSIFIER_USAGE = {"train": "DATA CFG [WEIGHTS]", "valid": "DATA CFG WEIGHTS", "predict": "DATA CFG WEIGHTS [IMAGE]"}


def _arguments(words: list[str], command: str, usage: str) -> dict[str, str]:
    """Name the words as `usage` does. Those in brackets may be missing."""
    names = usage.split()
    if not sum("[" not in name for name in names) <= len(words) <= len(names):
        raise click.UsageError(f"{command} takes {usage}, but was given {len(words)} argument(s).")
    given = {name.strip("[]"): word for name, word in zip(names, words, strict=False)}
    for name in (name for name, word in given.items() if may_be_address(word)):
        if not (name == "VIDEO" and is_address(given[name])):
            raise click.UsageError(f"{command} takes {usage}; only a VIDEO may be an address, and {UNSUPPORTED}.")
    if given.get("DATA", "").lower().endswith(".cfg") and given.get("CFG", "").lower().endswith(".data"):
        given["DATA"], given["CFG"] = given["CFG"], given["DATA"]  # hank-ai's Darknet goes by the extensions
    if is_model(Path(given.get("DATA", "-"))):
        raise click.UsageError(f"{given['DATA']} is a model, but {command} takes the .data file first: {usage}.")
    return given


def _operation(words: list[str], command: str, usages: dict[str, str]) -> tuple[str, dict[str, str]]:
    operation = next((name for name in usages if words and key_of(name) == key_of(words[0])), None)
    if not operation:
        problem = f"`{command} {words[0]}` is not supported" if words else "The operation is missing"
        raise click.UsageError(f"{problem}; give one of {', '.join(usages)}.")
    return operation, _arguments(words[1:], f"{command} {operation}", usages[operation])


def _net(given: dict[str, str], names: tuple[str, ...] | None, flags: Flags, is_detector: bool = True) -> Net:
    net = open_net(Path(given["CFG"]), Path(given["WEIGHTS"]), names, flags.device(), flags.letter_box)
    check_kind(net.model, is_detector)
    check_hier(net.model, flags.hier)
    net.nms = flags.nms
    net.skipped = frozenset(i for i in range(net.model.classes) if any(i in part for part in flags.skip_classes))
    return net


def _net_to_score(given: dict[str, str], dataset: Dataset, flags: Flags) -> Net:
    net = _net(given, None, flags, not dataset.is_classification)
    if len(dataset.names) != net.model.classes:
        counts = f"{dataset.source} has {len(dataset.names)} classes, but this cfg has {net.model.classes}"
        raise DarknetError(f"{counts}; give the files that the net was trained with", net.model.cfg.path)
    net.names = dataset.names
    return net


def _train(given: dict[str, str], is_detector: bool, flags: Flags) -> None:
    from darknetpy.darknet.training import train

    weights = Path(given["WEIGHTS"]) if "WEIGHTS" in given else None
    train(Path(given["DATA"]), Path(given["CFG"]), weights, is_detector, flags)


def detector(words: list[str], flags: Flags) -> None:
    """Run a `detector` command of AlexeyAB's Darknet.

    \b
    train DATA CFG [WEIGHTS]
    test DATA CFG WEIGHTS [IMAGE]    Without IMAGE, paths are read from standard input.
    demo DATA CFG WEIGHTS [VIDEO]    VIDEO is a file or an address. Without it, a camera is read.
    map DATA CFG WEIGHTS
    valid DATA CFG WEIGHTS
    calc_anchors DATA -num_of_clusters N -width N -height N
    """
    operation, given = _operation(words, "detector", DETECTOR_USAGE)
    data = Path(given["DATA"])
    if operation == "train":
        _train(given, True, flags)
    elif operation == "test":
        net = _net(given, names_in(data), flags)
        detect_in_images(net, given.get("IMAGE"), flags.thresh, flags.ext_output, flags.out, flags.save_labels)
    elif operation == "demo":
        from darknetpy.darknet.demo import demo

        demo(_net(given, names_in(data), flags), given.get("VIDEO"), flags)
    elif operation == "map":
        _map(given, flags)
    elif operation == "valid":
        from darknetpy.darknet.results import write_results

        file = read_data_file(data)
        net, images = _net(given, names_in(data, file), flags), images_in_data_file(data, file, "valid")
        write_results(net, images, Settings(data), str(flags.out or ""))
    else:
        from darknetpy.darknet.tools import calc_anchors

        if not (flags.width and flags.height):
            raise click.UsageError("calc_anchors needs the net's size; give -width and -height.")
        calc_anchors(data, flags.num_of_clusters, flags.width, flags.height)


def _map(given: dict[str, str], flags: Flags) -> None:
    from darknetpy.darknet.scores import DetectorReport

    dataset, settings = open_dataset(given["DATA"], needs_training=False), Settings(Path(given["DATA"]))
    net, samples = _net_to_score(given, dataset, flags), validation_samples(dataset)
    if settings.text("difficult"):
        remedy = "for Pascal VOC's own scores, give its XML labels, which mark those objects"
        warn(f"this list is not read, so difficult objects count as background; {remedy}", settings.where("difficult"))
    show("\n".join(["\n calculation mAP (mean average precision)...", *head_lines(net)]))
    DetectorReport(net, samples, flags.iou_thresh, flags.points).show(flags.thresh)


def classifier(words: list[str], flags: Flags) -> None:
    """Run a `classifier` command of AlexeyAB's Darknet.

    \b
    train DATA CFG [WEIGHTS]
    valid DATA CFG WEIGHTS
    predict DATA CFG WEIGHTS [IMAGE]    Without IMAGE, paths are read from standard input.
    """
    operation, given = _operation(words, "classifier", CLASSIFIER_USAGE)
    data = Path(given["DATA"])
    if operation == "train":
        _train(given, False, flags)
    elif operation == "predict":
        net = _net(given, names_in(data), flags, is_detector=False)
        classify_images(net, given.get("IMAGE"), flags.top or Settings(data).count("top", 1))
    else:
        from darknetpy.darknet.scores import accuracy_line, running_accuracies

        dataset = open_dataset(data, classification=True)
        net, top = _net_to_score(given, dataset, flags), min(Settings(data).count("top", 1), len(dataset.names))
        rows = running_accuracies(net, validation_samples(dataset), top)
        show("\n".join([" TOP calculation...\n", *(accuracy_line(i, top, row) for i, row in enumerate(rows))]))


def detect(words: list[str], flags: Flags) -> None:
    """Run Darknet's `detect`. The class names are those of cfg/coco.data, or else those beside the model."""
    given = _arguments(words, "detect", "CFG WEIGHTS [IMAGE]")
    net = _net(given, None, flags)
    if not (names := coco_data_names(net.model)):
        beside = find_names(net.model.classes, net.model.cfg.path, weights_file(net.model, Path(given["WEIGHTS"])))
        names = read_names(beside) if beside else ()
    net.names = names
    detect_in_images(net, given.get("IMAGE"), flags.thresh, flags.ext_output, flags.out, flags.save_labels)


def partial(words: list[str], flags: Flags) -> None:
    """Write the weights of a net's first LAYERS layers to OUT, as a backbone to train from."""
    from darknetpy.darknet.tools import write_backbone

    given = _arguments(words, "partial", "CFG WEIGHTS OUT LAYERS")
    if os.path.realpath(given["OUT"]) in (os.path.realpath(given[name]) for name in ("CFG", "WEIGHTS")):
        raise click.UsageError(f"{given['OUT']} is an input; give the output another name.")
    if not re.fullmatch(r"0*[1-9]\d{0,5}", given["LAYERS"]):
        raise click.UsageError(f"LAYERS must be a whole number above 0, not {given['LAYERS']!r}.")
    write_backbone(Path(given["CFG"]), Path(given["WEIGHTS"]), Path(given["OUT"]), int(given["LAYERS"]))


COMMANDS = {
    "detector": DarknetCommand(detector, "OPERATION DATA ..."),
    "classifier": DarknetCommand(classifier, "OPERATION DATA ..."),
    "detect": DarknetCommand(detect, "CFG WEIGHTS [IMAGE]", thresh=0.24),
    "partial": DarknetCommand(partial, "CFG WEIGHTS OUT LAYERS"),
}
