"""What `check` and `train` both look for once the labels are read: things that run, but learn or score badly."""

from collections import Counter

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import warn
from darknetpy.network.model import Model
from darknetpy.training.recipe.box_stats import SeenBoxes, cell_side, finest_grid, sharing_a_cell

TINY = 0.25  # of a cell's side
NOTABLE_SHARE = 0.1


def inspect(model: Model, dataset: Dataset, boxes: SeenBoxes | None) -> None:
    faults = Diagnostics()
    _note_unlearned_classes(dataset, faults)
    if boxes is not None:
        _note_cut_lists(model, dataset, faults)
        _warn_of_no_boxes(dataset)
        _warn_of_a_coarse_grid(model, dataset, boxes)
    faults.report()


def class_counts(dataset: Dataset, split: str) -> Counter[int]:
    """A classifier's images, or a detector's boxes as they are labelled: with crowds and those without area."""
    counts: Counter[int] = Counter()
    for sample in dataset.split(split):
        if sample.label is None:
            counts.update(map(int, (*sample.boxes[:, 0].tolist(), *sample.crowds[:, 0].tolist(), *sample.dropped)))
        else:
            counts[sample.label] += 1
    return counts


def _note_unlearned_classes(dataset: Dataset, faults: Diagnostics) -> None:
    counts = class_counts(dataset, "train")
    for class_id, name in enumerate(dataset.names if counts else ()):
        if not counts[class_id]:
            fault = "the training split has no example of this class, so it cannot be learned; add some"
            faults.warn(fault, dataset.source, quote(name))


def _note_cut_lists(model: Model, dataset: Dataset, faults: Diagnostics) -> None:
    *_, head = model.detector_heads.values()
    crowded = [sample for sample in dataset.split("train") if len(sample.boxes) > head.max]
    counts = [len(sample.boxes) for sample in crowded]
    lost, most = sum(counts) - head.max * len(counts), max(counts, default=0)
    fault = (
        f"an image trains on max={head.max} of its boxes at a time, which leaves out "
        f"{lost} in each epoch; --set {head.kind}.max={most} keeps all"
    )
    for sample in crowded:
        faults.warn(fault, sample.image, f"{len(sample.boxes)} boxes")


def _warn_of_no_boxes(dataset: Dataset) -> None:
    effects = {"train": "the net will learn to find nothing", "valid": "mAP stays 0 and cannot choose best.weights"}
    for split, effect in effects.items():
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            warn(f"the {split} split has no boxes, so {effect}; check its labels", dataset.source)


def _warn_of_a_coarse_grid(model: Model, dataset: Dataset, boxes: SeenBoxes) -> None:
    (rows, columns), cell, count = finest_grid(model), cell_side(model), max(len(boxes.size), 1)
    remedy = "raise width and height in [net], use a cfg with a finer head, or cut the pictures into tiles"
    if (share := int((boxes.side < TINY * cell).sum()) / count) > NOTABLE_SHARE:
        warn(
            f"{share:.0%} of the boxes are under {TINY * cell:.0f} input pixels, a quarter of a cell "
            f"of the {columns}x{rows} grid, and will be hard to find; {remedy}",
            dataset.source,
        )
    if (share := sharing_a_cell(model, boxes) / count) > NOTABLE_SHARE:
        warn(
            f"{share:.0%} of the boxes share a cell of the {columns}x{rows} grid with another, "
            f"and may be missed; {remedy}",
            dataset.source,
        )
