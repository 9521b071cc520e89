"""Checking Darknet's three files before a run. The cfg is followed as written, so one that does not fit is an error."""

from dataclasses import replace
from pathlib import Path

from darknetpy.darknet.models import check_kind
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.cfg import Cfg, read_cfg
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import find_cfg
from darknetpy.training.batches import InputSizes
from darknetpy.training.recipe import adapt
from darknetpy.training.recipe.box_stats import seen_boxes
from darknetpy.training.recipe.data_warnings import warn_of_data
from darknetpy.training.recipe.image_keys import adapt_image_keys
from darknetpy.training.recipe.prepare import draft_of, open_for


def open_for_training(data: Path, cfg_path: Path, is_detector: bool, memory: int) -> tuple[Model, Dataset]:
    cfg = read_cfg(find_cfg(cfg_path))
    draft = draft_of(cfg, None)
    check_kind(draft, is_detector)
    dataset = open_for(draft, data, "and stays in both, as in Darknet, so scores on it are too high")
    _check_classes(cfg, draft, dataset)
    model, training = build_model(cfg, quiet=True), dataset.split("train")
    model.check_trainable()
    _check_length_and_batch(model)
    with_valid = replace(dataset, splits={"valid": training, **dataset.splits})
    warn_of_data(model, with_valid, seen_boxes(model, training) if is_detector else None)
    edits = adapt_image_keys(cfg.copy(), model, training, frozenset())
    largest = InputSizes(model, seed=0).largest()
    edits += adapt.adapt_to_memory(cfg.copy(), model, largest, adapt.MemoryBudget(1, memory))
    if edits:
        warn("\n  ".join(["the cfg is followed as written, but it needs these changes:", *edits]), cfg.path)
    return model, dataset


def _check_classes(cfg: Cfg, draft: Model, dataset: Dataset) -> None:
    classes, copy = len(dataset.names), cfg.copy()
    if (
        edits := adapt.adapt_detector(copy, classes)
        if draft.is_detector
        else adapt.adapt_classifier(copy, draft, classes)
    ):
        cause = f"the cfg does not fit the {classes} class(es) of {dataset.source}; change it to:"
        raise DarknetError("\n  ".join([cause, *edits]), cfg.path)


def _check_length_and_batch(model: Model) -> None:
    options, cfg = model.options, model.cfg
    if not options.max_batches:
        where = Location(cfg.path, cfg.sections[0].line_of("max_batches"))
        raise DarknetError("[net] does not say how long to train; set max_batches", where)
    if model.is_detector and options.images_per_update == 1:
        where = Location(cfg.path, cfg.sections[0].line_of("batch"))
        raise DarknetError("batch=1 is for running a net; to train it, set batch=64 and subdivisions=16", where)
