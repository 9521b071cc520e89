"""Preparing a run: from the user's cfg, dataset and flags to the cfg that training follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.duplicates import report_duplicates
from darknetpy.data.datasets.files import is_predicted_dataset
from darknetpy.data.datasets.holdout import find_split_record, with_validation_split, without_leaks
from darknetpy.data.datasets.split_record import SplitRecord
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Cfg, read_cfg
from darknetpy.layers.options import MAX_INTEGER
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import BUNDLED
from darknetpy.system import machine_memory
from darknetpy.training.batches import InputSizes
from darknetpy.training.optim.caffe_solver import apply_solver_file
from darknetpy.training.optim.schedule import SCHEDULE_KEYS, check_schedule, stretched, write_schedule
from darknetpy.training.recipe import adapt
from darknetpy.training.recipe.agnostic_nms import adapt_agnostic_nms
from darknetpy.training.recipe.anchors import adapt_anchors
from darknetpy.training.recipe.box_stats import seen_boxes
from darknetpy.training.recipe.data_warnings import warn_of_data
from darknetpy.training.recipe.fast import Budget, apply_fast_recipe
from darknetpy.training.recipe.finetune import apply_fine_tuning
from darknetpy.training.recipe.image_keys import adapt_image_keys
from darknetpy.training.recipe.mirroring import adapt_flip
from darknetpy.training.recipe.overrides import PinnedKeys, apply_overrides, naming_overrides, net_keys
from darknetpy.training.recipe.transfer import recount_classes
from darknetpy.zoo.catalog import NONE

DEFAULT_TIMED_UPDATES = 1000  # the first plan of a timed run whose cfg has no max_batches
MAX_MINUTES = 1e6


@dataclass(frozen=True)
class Limit:
    """How long to train. With none of these, the cfg's max_batches decides."""

    max_batches: int | None = None
    epochs: float | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise DarknetError(f"{' and '.join(given)} each set the length of the run; give one of them")
        for name, value in given.items():
            kind, word = (Integral, "whole number") if name == "max_batches" else (Real, "number")
            most = MAX_MINUTES if name == "minutes" else MAX_INTEGER
            if not (isinstance(value, kind) and 0 < float(value) <= most):
                raise DarknetError(f"{name} must be a {word} above 0 and at most {most:.0f}, not {value!r}")


class Recipe(NamedTuple):
    model: Model
    dataset: Dataset
    pinned: frozenset[str]  # keys of [net] that are never adapted
    schedule: dict[str, Any]  # before it was stretched to the limit
    notes: list[str]  # one for each change to the cfg
    splits: SplitRecord


def prepare(
    path: Path,
    data: Path,
    overrides: Mapping[str, object],
    limit: Limit,
    dialect: str | None,
    solver: Path | None = None,
    done: int = 0,
    fast: Budget | None = None,
    memory: adapt.MemoryBudget | None = None,
    earlier_run: Path | None = None,
) -> Recipe:
    """Adapt a cfg for a run. `done` is the step of a Caffe solver state, whose schedule is then not stretched."""
    cfg, pinned_net = read_cfg(path), net_keys(overrides)
    if solver is not None:
        apply_solver_file(cfg, solver, pinned_net)
    pinned, pinned_net = apply_overrides(cfg, overrides), pinned_net.union(SCHEDULE_KEYS) if done else pinned_net
    with naming_overrides(cfg, overrides):
        draft = draft_of(cfg, dialect)
        declared = open_for(draft, data)
        earlier = find_split_record(earlier_run, declared)
        dataset = with_validation_split(without_leaks(declared), earlier)
        model, notes = adapt_to_data(cfg, draft, dataset, pinned, dialect, fast, memory)
        if earlier_run and earlier_run == path.absolute().parent:
            notes += recount_classes(cfg, model, dataset, earlier_run, pinned)
        schedule = {key: getattr(model.options, key) for key in SCHEDULE_KEYS}
        notes += _adapt_length(cfg, model, limit, len(dataset.split("train")), pinned_net, done)
        model = build_model(cfg, dialect, quiet=True)
        return Recipe(model, dataset, pinned_net, schedule, notes, SplitRecord.of(dataset, earlier))


def open_for(draft: Model, data: Path, effect: str = "and training uses it in one only") -> Dataset:
    """`effect` says what becomes of an image that is in two splits."""
    dataset, diagnostics = open_dataset(data, classification=not draft.is_detector), Diagnostics()
    if is_predicted_dataset(dataset.source.parent):  # Its `val` repeats `train` only because Ultralytics needs one.
        dataset = replace(dataset, splits={"train": dataset.splits["train"]})
    report_duplicates(dataset.splits, dataset.identities, effect, diagnostics)
    diagnostics.report()
    return dataset


def adapt_to_data(
    cfg: Cfg,
    draft: Model,
    dataset: Dataset,
    pinned: PinnedKeys,
    dialect: str | None,
    fast: Budget | None = None,
    memory: adapt.MemoryBudget | None = None,
) -> tuple[Model, list[str]]:
    """Edit the cfg to suit the dataset, and warn of what no edit can fix. Return the model and the notes."""
    classes, pinned_net = len(dataset.names), frozenset(key for section, key in pinned if not section)
    training, _ = dataset.split("train"), dataset.split("valid")  # a missing split raises here
    notes = adapt.adapt_detector(cfg, classes) if draft.is_detector else adapt.adapt_classifier(cfg, draft, classes)
    if fast and (draft.options.pretrained != NONE or "pretrained" in pinned_net):  # `--weights none` pins it
        notes += apply_fine_tuning(cfg, build_model(cfg, dialect, quiet=True), dataset, pinned, fast.ranks)
    elif fast:
        notes += apply_fast_recipe(cfg, build_model(cfg, dialect, quiet=True), dataset, pinned, fast)
    if "flip" not in pinned_net and (fast or not cfg.sections[0].get("flip")):
        notes += adapt_flip(cfg, dataset.names)
    model = build_model(cfg, dialect, quiet=True)
    model.check_trainable()
    notes += adapt_image_keys(cfg, model, training, pinned_net)
    notes += adapt_agnostic_nms(cfg, model, training, pinned_net)
    notes += adapt.adapt_batch(cfg, model, pinned_net)
    if memory and cfg.path.resolve().parent == BUNDLED.resolve() and not pinned_net & {"batch", "subdivisions"}:
        notes += adapt.share_batch(cfg, model, memory.ranks)
    boxes = seen_boxes(model, training) if model.is_detector else None
    notes += adapt.raise_max_boxes(cfg, model, max((len(sample.boxes) for sample in training), default=0), pinned)
    if boxes is not None and not any(key in ("anchors", "mask", "num") for _, key in pinned):
        notes += adapt_anchors(cfg, model, boxes.size)
    model = build_model(cfg, dialect, quiet=True)
    warn_of_data(model, dataset, boxes)
    largest_size, memory = InputSizes(model, seed=0).largest(), memory or adapt.MemoryBudget(1, machine_memory())
    adapt.check_shareable(model, memory.ranks)
    if "subdivisions" not in pinned_net and (changed := adapt.adapt_to_memory(cfg, model, largest_size, memory)):
        return build_model(cfg, dialect, quiet=True), notes + changed
    return model, notes


def draft_of(cfg: Cfg, dialect: str | None) -> Model:
    """Build the net with the cfg's own classes, so that errors in the cfg show before the dataset is read."""
    cfg = cfg.copy()
    adapt.adapt_detector(cfg)
    model = build_model(cfg, dialect)
    if model.options.time_steps > 1 or model.options.track:
        key = "track" if model.options.track else "time_steps"
        raise DarknetError(
            f"with {key}, the net learns from sequences, "
            "and train reads single images; feed it from Python with darknetpy.Trainer",
            Location(cfg.path, cfg.sections[0].line_of(key)),
        )
    return model


def _adapt_length(
    cfg: Cfg, model: Model, limit: Limit, images: int, pinned_net: frozenset[str], done: int
) -> list[str]:
    options = model.options
    if limit.epochs:
        updates = min(done + math.ceil(limit.epochs * images / options.images_per_update), MAX_INTEGER)
    elif limit.minutes and options.max_batches <= done:
        updates = min(done + DEFAULT_TIMED_UPDATES, MAX_INTEGER)
    else:
        updates = limit.max_batches or options.max_batches
    if 0 < updates <= done:
        raise DarknetError(
            f"the solver state is at step {done}, and the run is to end at {updates}; "
            f"give --max-batches above {done}, or --epochs or --minutes, which count from the state"
        )
    if not updates:
        message = "[net] does not say how long to train; give --minutes, --epochs or --max-batches, or set max_batches"
        raise DarknetError(message, Location(cfg.path, cfg.sections[0].line_of("max_batches")))
    check_schedule(cfg, replace(options, max_batches=updates))
    changed = (
        write_schedule(cfg, options, stretched(options, updates, pinned_net)) if updates != options.max_batches else []
    )
    if limit.minutes:
        return [
            f"[net] max_batches and the learning-rate schedule are fitted to the time limit ({limit.minutes:g} min)"
        ]
    return [f"[net] {' '.join(changed)} (the schedule, fitted to the run's length)"] if changed else []
