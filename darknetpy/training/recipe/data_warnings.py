"""Warnings from `check` and `train` about datasets that will train, but will learn or score badly."""

from collections import Counter

import numpy as np

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import warn
from darknetpy.network.model import Model
from darknetpy.training.recipe.box_stats import SeenBoxes, cell_side, finest_grid, sharing_a_cell

TINY = 0.25  # of a cell's side
NOTABLE_SHARE = 0.1


def warn_of_data(model: Model, dataset: Dataset, boxes: SeenBoxes | None) -> None:
    diagnostics = Diagnostics()
    _note_classes_without_examples(dataset, diagnostics)
    if boxes is not None:
        _note_excess_boxes(model, dataset, diagnostics)
        _warn_of_no_boxes(dataset)
        _warn_of_a_coarse_grid(model, dataset, boxes)
    diagnostics.report()


def class_counts(dataset: Dataset, split: str) -> Counter[int]:
    """Count each class's images, or for a detector its labelled boxes, including crowds and empty boxes."""
    samples = dataset.split(split)
    if dataset.is_classification:
        return Counter(sample.label or 0 for sample in samples)
    boxes = np.concatenate([*(sample.boxes for sample in samples), *(s.crowds for s in samples if len(s.crowds))])
    return Counter([*boxes[:, 0].astype(int).tolist(), *(number for sample in samples for number in sample.dropped)])


def _note_classes_without_examples(dataset: Dataset, diagnostics: Diagnostics) -> None:
    training, validation = (class_counts(dataset, split) for split in ("train", "valid"))
    for class_id, name in enumerate(dataset.names if training else ()):
        if not training[class_id]:
            message = "the training split has no example of this class, so it cannot be learned; add some"
            diagnostics.warn(message, dataset.source, quote(name))
        elif validation and not validation[class_id]:
            message = "the validation split has no example of this class, so the scores say nothing of it; add some"
            diagnostics.warn(message, dataset.source, quote(name))


def _note_excess_boxes(model: Model, dataset: Dataset, diagnostics: Diagnostics) -> None:
    *_, head = model.detector_heads.values()
    crowded = [sample for sample in dataset.split("train") if len(sample.boxes) > head.max]
    counts = [len(sample.boxes) for sample in crowded]
    lost, most = sum(counts) - head.max * len(counts), max(counts, default=0)
    message = (
        f"only max={head.max} boxes of an image are trained on at a time, which leaves out "
        f"{lost} in each epoch; --set {head.kind}.max={most} keeps all"
    )
    for sample in crowded:
        diagnostics.warn(message, sample.image, f"{len(sample.boxes)} boxes")


def _warn_of_no_boxes(dataset: Dataset) -> None:
    effects = {"train": "the net will learn to find nothing", "valid": "mAP stays 0 and cannot choose best.weights"}
    for split, effect in effects.items():
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            warn(f"the {split} split has no boxes, so {effect}; check its labels", dataset.source)


def _warn_of_a_coarse_grid(model: Model, dataset: Dataset, boxes: SeenBoxes) -> None:
    (rows, columns), cell, count = finest_grid(model), cell_side(model), max(len(boxes.size), 1)
    remedy = "raise width and height in [net], use a cfg with a finer head, or cut the images into tiles"
    grid = f"cell of the {columns}x{rows} grid"
    if (share := int((boxes.side < TINY * cell).sum()) / count) > NOTABLE_SHARE:
        size = f"under {TINY * cell:.0f} input pixels, a quarter of a {grid}"
        warn(f"{share:.0%} of the boxes are {size}, and will be hard to find; {remedy}", dataset.source)
    if (share := sharing_a_cell(model, boxes) / count) > NOTABLE_SHARE:
        warn(f"{share:.0%} of the boxes share a {grid} with another, and may be missed; {remedy}", dataset.source)
