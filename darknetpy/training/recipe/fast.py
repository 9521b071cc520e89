"""`--recipe fast`: the settings that learn the most in a short time, written into the cfg as ordinary keys."""

import math
from collections.abc import Mapping

import numpy as np

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.graph.graph import MIXED
from darknetpy.layers.options import keys_of
from darknetpy.network.model import Model
from darknetpy.training.recipe.adapt import CLASSIFIER_BATCH, DETECTOR_BATCH, Machine
from darknetpy.training.recipe.box_stats import cell_side, seen_boxes, usual_aspect
from darknetpy.training.recipe.data_warnings import class_counts
from darknetpy.training.recipe.editor import CfgEditor

Settings = Mapping[str, object]

# The warm-up is stated for a run of 1,000 steps, and is then stretched to the real length.
SCHEDULE: Settings = {"policy": "sgdr", "max_batches": 1000, "burn_in": 50, "power": 1}
SOLVER: Settings = {"adam": 1, "decay": 0.0005, "precision": MIXED}
# The recipe removes these keys, which would conflict with its own.
OTHER_SCHEDULE_KEYS = ("lr_policy", "steps", "scales", "step", "scale", "gamma", "stepsize", "stepvalue", "sgdr_cycle")
OTHER_SOLVER_KEYS = ("solver", "iter_size", "ema_alpha", "average_from")
CLASSIFIER: Settings = {"learning_rate": 0.002, "flip": 0}
CONVOLUTIONAL: Settings = {"mosaic": 0, "mixup": 0, "grow_from": 0.5}
COLOUR: Settings = {"hue": 0.02, "saturation": 1.2, "exposure": 1.2}
HEAD: Settings = {"jitter": 0.1, "resize": 1, "random": 0, "object_prior": 0.01}
BOX_LOSS: Settings = {"iou_loss": "mse", "iou_normalizer": 0.3}
# Under the squared loss, max_delta only limits the weight of a rare class.
YOLO_HEAD: Settings = {"iou_thresh": 0.3, "max_delta": 4, "objectness_smooth": 0}

WANTED_IMAGES = 60_000  # a run that sees fewer does better with a smaller input
WANTED_UPDATES = 2500  # a run that makes fewer steps does better with a smaller batch
MIN_PIXELS = 140_000  # in a batch; batch norm is too noisy on fewer
FLOPS_PER_CORE = 1e11  # a round figure, so that a recipe does not depend on a timing
SMALL_OBJECT_CELLS = 2.0  # the smallest class's median box must span this many cells of the finest grid
MIN_CELLS = 6  # along each side of the coarsest grid


def apply_fast_recipe(editor: CfgEditor, dataset: Dataset, machine: Machine, minutes: float | None) -> None:
    model = editor.model
    flops_per_pixel = 3 * max(sum(model.flops), 1) / math.prod(model.input_shape[1:])
    pixels = 60 * (minutes or math.inf) * machine.cores * FLOPS_PER_CORE / flops_per_pixel  # one rank has time for
    heads = {index: head for index, head in model.detector_heads.items() if head.is_convolutional}
    rates = [head.adam_learning_rate for head in model.detector_heads.values()]
    net = {**SCHEDULE, **SOLVER, **({"learning_rate": min(rates)} if rates else CLASSIFIER)}
    net |= {**CONVOLUTIONAL, **COLOUR} if heads else {}
    _, height, width = model.input_shape
    if heads and (step := _size_step(model)):
        net |= {"resize_step": step} if step != model.options.resize_step else {}
        if minutes and not editor.pinned_net & {"width", "height"}:
            width, height = _input_size(model, dataset, step, machine.ranks * pixels)
            net |= {"width": width, "height": height}
    else:
        net.pop("grow_from", None)
    usual_batch = DETECTOR_BATCH if model.is_detector else CLASSIFIER_BATCH
    mini_batch = _batch(width * height, pixels) if heads else usual_batch
    net |= {"batch": mini_batch * machine.ranks, "subdivisions": machine.ranks}
    editor.set_recipe(dict.fromkeys(OTHER_SCHEDULE_KEYS + OTHER_SOLVER_KEYS) | net)
    counters = counters_of(dataset)
    head_keys = {**HEAD, **BOX_LOSS, **YOLO_HEAD, "counters_per_class": counters}
    for index, head in heads.items():
        known = keys_of(type(head))
        editor.set_recipe({key: value for key, value in head_keys.items() if key in known}, index + 1)


def _size_step(model: Model) -> int | None:
    """Return the coarsest head's stride, or None if the net takes only one input size."""
    (_, height, width), step = model.input_shape, model.stride
    return step if step and model.accepts(height + step, width + step) and model.accepts(step, step) else None


def _input_size(model: Model, dataset: Dataset, step: int, pixels: float) -> tuple[int, int]:
    """Choose a size with the images' aspect ratio: at most the cfg's area, and smaller if time is short."""
    samples = dataset.split("train")
    boxes, (_, height, width) = seen_boxes(model, samples), model.input_shape
    if not len(boxes.size):
        return width, height
    smallest = min(np.median(boxes.side[boxes.class_id == class_id]) for class_id in np.unique(boxes.class_id))
    scale = max((pixels / (width * height * WANTED_IMAGES)) ** 0.5, SMALL_OBJECT_CELLS * cell_side(model) / smallest)
    stretch, full_side = np.clip(usual_aspect(samples), 1 / 3, 3) ** 0.5, (height * width) ** 0.5
    side = min(max(scale * full_side, MIN_CELLS * step * max(stretch, 1 / stretch)), full_side)
    new_width, new_height = (max(round(side * factor / step), 1) * step for factor in (stretch, 1 / stretch))
    return new_width, new_height


def _batch(area: int, pixels: float) -> int:
    fitting = (batch for batch in (2, 4) if batch * area >= max(MIN_PIXELS, pixels / (2 * WANTED_UPDATES)))
    return next(fitting, 8)


def counters_of(dataset: Dataset) -> str:
    counts = class_counts(dataset, "train")
    return ",".join(str(counts[class_id]) for class_id in range(len(dataset.names)))
