"""Preparing a run: from a request to the images and the cfg that training follows. `check` stops after this."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from darknetpy.data.datasets.copies import report_copies, same_images
from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.holdout import find_split_record, with_validation_split, without_leaks
from darknetpy.data.datasets.split_record import SplitRecord, data_checksum
from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.run_files import NAMES_FILE
from darknetpy.layers.options import MAX_INTEGER
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import BUNDLED, find_cfg
from darknetpy.system import without_garbage_collection
from darknetpy.training.batches import InputSizes
from darknetpy.training.optim.caffe_solver import apply_solver_file
from darknetpy.training.optim.schedule import SCHEDULE_KEYS, check_schedule, stretched, write_schedule
from darknetpy.training.recipe import adapt
from darknetpy.training.recipe.agnostic_nms import adapt_agnostic_nms
from darknetpy.training.recipe.anchors import adapt_anchors
from darknetpy.training.recipe.box_stats import seen_boxes
from darknetpy.training.recipe.data_warnings import warn_of_data
from darknetpy.training.recipe.defaults import default_cfg
from darknetpy.training.recipe.editor import NET, CfgEditor, naming_overrides, net_keys
from darknetpy.training.recipe.fast import apply_fast_recipe, counters_of
from darknetpy.training.recipe.finetune import apply_fine_tuning, slow_for_known_classes
from darknetpy.training.recipe.image_keys import adapt_image_keys
from darknetpy.training.recipe.mirroring import adapt_flip
from darknetpy.training.recipe.start import Start, choose_start
from darknetpy.training.request import TrainRequest
from darknetpy.zoo.catalog import NONE
from darknetpy.zoo.imports import imported
from darknetpy.zoo.pretrained import from_scratch_overrides

FINE_TUNED_NMS = 0.55  # Boxes are looser after a short run than after the makers' own, whose 0.7 would leave doubles.
DEFAULT_TIMED_UPDATES = 1000  # the first plan of a timed run whose cfg has no max_batches


class Prepared(NamedTuple):
    model: Model
    dataset: Dataset  # without the images that cannot be decoded
    start: Start
    notes: list[str]  # one for each change to the cfg
    pinned: frozenset[str]  # keys of [net] that are never adapted
    schedule: dict[str, Any]  # before it was stretched to the limit
    splits: SplitRecord
    data_checksum: str


@without_garbage_collection()
def prepare(
    request: TrainRequest,
    machine: adapt.Machine,
    *,
    done: int = 0,
    as_written: bool = False,
    check_cfg: Callable[[Model], object] = lambda draft: None,
    on_dataset: Callable[[Dataset], object] = lambda dataset: None,
) -> Prepared:
    """Read the dataset, split it, and adapt the cfg to it. A cfg without a length keeps none.

    `done` is the step of a Caffe solver state, whose schedule is then not stretched. With `as_written`, as in Darknet,
    the cfg and the lists are followed as they are, and a change that they need is reported instead of made.
    `check_cfg` gets the cfg's own model before the dataset is read, and `on_dataset` the dataset before any is adapted.
    """
    request = replace(request, cfg=request.cfg and imported(request.cfg))
    declared = None
    if request.cfg is None:
        declared, start = open_dataset(request.data, classification=None), choose_start(request)
        path = default_cfg(declared, start.run)
    else:
        start = choose_start(request, path := find_cfg(os.fspath(request.cfg)))
    editor = CfgEditor(read_cfg(path), request.dialect)
    overrides = {**(from_scratch_overrides(editor.cfg) if start.keyword == NONE else {}), **request.overrides}
    if request.solver is not None:
        apply_solver_file(editor.cfg, Path(request.solver), net_keys(overrides))
    editor.override(overrides)
    with naming_overrides(editor.cfg, overrides):
        check_cfg(draft := _draft_of(editor))
        declared = declared or open_dataset(request.data, classification=not draft.is_detector)
        earlier = None if as_written else find_split_record(start.run, declared)
        on_dataset(dataset := _split(declared, earlier, as_written))
        readable = dataset.readable()
        adapt.adapt_classes(editor, draft, len(dataset.names))
        if as_written:
            model = _check_as_written(editor, dataset, machine)
        else:
            _adapt(editor, request, dataset, start, machine)
            model = editor.model
        schedule = {key: getattr(model.options, key) for key in SCHEDULE_KEYS}
        with_valid = replace(dataset, splits={"valid": dataset.split("train"), **dataset.splits})
        warn_of_data(model, with_valid, seen_boxes(model, dataset.split("train")) if model.is_detector else None)
        editor.pinned.update((NET, key) for key in SCHEDULE_KEYS if done)
        if not as_written:
            _adapt_length(editor, request, len(dataset.split("train")), done)
            model = editor.model
    record, checksum = SplitRecord.of(with_valid, earlier), data_checksum(with_valid)
    return Prepared(model, readable, start, editor.notes, editor.pinned_net, schedule, record, checksum)


def check_has_length(model: Model, remedy: str) -> None:
    if not model.options.max_batches:
        where = Location(model.cfg.path, model.cfg.sections[0].line_of("max_batches"))
        raise DarknetError(f"[net] does not say how long to train; {remedy}", where)


def _draft_of(editor: CfgEditor) -> Model:
    """Build the net with the cfg's own classes, so that errors in the cfg show before the dataset is read."""
    adapt.size_heads(draft := CfgEditor(editor.cfg.copy()))
    model = build_model(draft.cfg, editor.dialect)
    if model.options.time_steps > 1 or model.options.track:
        key = "track" if model.options.track else "time_steps"
        raise DarknetError(
            f"with {key}, the net learns from sequences, "
            "and train reads single images; feed it from Python with darknetpy.Trainer",
            Location(model.cfg.path, model.cfg.sections[0].line_of(key)),
        )
    return model


def _split(declared: Dataset, earlier: SplitRecord | None, as_written: bool) -> Dataset:
    declared.split("train")  # A missing split raises here.
    keys = same_images(declared.splits)
    if as_written:
        report_copies(declared.splits, keys, "and stays in both, as in Darknet, so scores on it are too high")
        return declared
    report_copies(declared.splits, keys, "and training uses it in one only")
    for split, error in declared.missing.items():
        warn(f"{error.message}. The run goes on without this {split} split", error.where)
    return with_validation_split(without_leaks(declared, keys), earlier)


def _adapt(editor: CfgEditor, request: TrainRequest, dataset: Dataset, start: Start, machine: adapt.Machine) -> None:
    training, options = dataset.split("train"), editor.model.options
    recipe = "cfg" if request.solver or request.solver_state else request.recipe or options.recipe
    editor.cfg.sections[NET].remove("recipe")  # The run's cfg gets the recipe as ordinary keys, and so repeats the run.
    has_backbone = options.pretrained != NONE or "pretrained" in editor.pinned_net  # `--weights none` pins it
    if recipe == "finetune" or (recipe == "fast" and has_backbone):
        apply_fine_tuning(editor, dataset, machine, request, has_backbone)
        if not has_backbone:
            slow_for_known_classes(editor, dataset.names, start.file)
    elif recipe == "fast":
        apply_fast_recipe(editor, dataset, machine, request.minutes)
    if recipe != "cfg" or not editor.get("flip"):
        adapt_flip(editor, dataset.names)
    if editor.get("pad_to"):  # Training gives the input the images' shape, and teaches several cells each object.
        editor.set_recipe({"pad_to": None, "agnostic_nms": None, "nms": FINE_TUNED_NMS})
    editor.model.check_trainable()
    _recount_classes(editor, dataset, start.run)
    adapt_image_keys(editor, training)
    adapt_agnostic_nms(editor, training)
    adapt.adapt_batch(editor)
    if editor.cfg.path.resolve().parent == BUNDLED.resolve():
        adapt.share_batch(editor, machine.ranks)
    if editor.model.is_detector:
        adapt.raise_max_boxes(editor, max(len(sample.boxes) for sample in training))
        adapt_anchors(editor, seen_boxes(editor.model, training).size)
    largest = InputSizes(editor.model, seed=0).largest()
    adapt.check_shareable(editor.model, machine.ranks)
    adapt.adapt_to_memory(editor, largest, machine)


def _recount_classes(editor: CfgEditor, dataset: Dataset, run: Path | None) -> None:
    """A run's cfg counts its classes in that run's order, so count them again if the dataset has another."""
    names = editor.cfg.path.absolute().with_name(NAMES_FILE)
    if run == names.parent and names.is_file() and read_names(names) != dataset.names:
        for index in editor.model.detector_heads:
            if editor.get("counters_per_class", index + 1):
                editor.set("counters_per_class", counters_of(dataset), section=index + 1)


def _check_as_written(editor: CfgEditor, dataset: Dataset, machine: adapt.Machine) -> Model:
    cfg = editor.cfg
    if editor.notes:
        cause = f"the cfg does not fit the {len(dataset.names)} class(es) of {dataset.source}; change it to:"
        raise DarknetError("\n  ".join([cause, *editor.notes]), cfg.path)
    (model := editor.model).check_trainable()
    check_has_length(model, "set max_batches")
    if model.is_detector and model.options.images_per_update == 1:
        where = Location(cfg.path, cfg.sections[NET].line_of("batch"))
        raise DarknetError("batch=1 is for running a net; to train it, set batch=64 and subdivisions=16", where)
    adapt_image_keys(editor, dataset.split("train"))
    adapt.adapt_to_memory(editor, InputSizes(model, seed=0).largest(), machine)
    if editor.notes:
        warn("\n  ".join(["the cfg is followed as written, but it needs these changes:", *editor.notes]), cfg.path)
    return model


def _adapt_length(editor: CfgEditor, request: TrainRequest, images: int, done: int) -> None:
    options = editor.model.options
    if request.epochs:
        updates = min(done + math.ceil(request.epochs * images / options.images_per_update), MAX_INTEGER)
    elif request.minutes and options.max_batches <= done:
        updates = min(done + DEFAULT_TIMED_UPDATES, MAX_INTEGER)
    else:
        updates = request.max_batches or options.max_batches
    if 0 < updates <= done:
        raise DarknetError(
            f"the solver state is at step {done}, and the run is to end at {updates}; "
            f"give --max-batches above {done}, or --epochs or --minutes, which count from the state"
        )
    check_schedule(editor.cfg, replace(options, max_batches=updates or 1))
    wanted = stretched(options, updates, editor.pinned_net)
    changed = write_schedule(editor.cfg, options, wanted) if updates != options.max_batches else []
    if request.minutes:
        limit = f"the time limit ({request.minutes:g} min)"
        editor.notes.append(f"[net] max_batches and the learning-rate schedule are fitted to {limit}")
    elif changed:
        editor.notes.append(f"[net] {' '.join(changed)} (the schedule, fitted to the run's length)")
