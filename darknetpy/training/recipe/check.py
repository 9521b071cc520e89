"""The `check` command: everything that `train` does before its first step, with the problems collected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.diagnostics import collecting
from darknetpy.errors import Problem
from darknetpy.network.model import Model
from darknetpy.training.distributed.communicator import Ranks, resources_of
from darknetpy.training.recipe.adapt import machine_of
from darknetpy.training.recipe.anchors import anchor_fit
from darknetpy.training.recipe.box_stats import cell_side, finest_grid, seen_boxes, sharing_a_cell
from darknetpy.training.recipe.data_warnings import class_counts
from darknetpy.training.recipe.prepare import prepare
from darknetpy.training.request import PathName, TrainRequest


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    dataset: Dataset | None = field(default=None, repr=False)  # None if it could not be read
    model: Model | None = field(default=None, repr=False)  # as adapted; None if the cfg has an error
    changes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether training can start. There may still be warnings."""
        return not any(problem.is_error for problem in self.problems)

    def as_json(self) -> dict[str, Any]:
        dataset, whole = self.dataset, {"images": 0, "boxes": 0, "dropped_boxes": 0, "background_images": 0}
        return {
            **(_totals(dataset, "all") if dataset else whole),
            "problems": [_problem(problem) for problem in self.problems],
            "splits": {split: _totals(dataset, split) for split in dataset.splits} if dataset else {},
            "classes": _classes(dataset) if dataset else [],
            "grid": _grid(self.model, dataset) if self.model and dataset and self.model.is_detector else None,
            "changes": self.changes,
        }


def check(
    cfg: PathName,
    data: PathName | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    dialect: str | None = None,
) -> Findings:
    """Look for problems as `darknetpy check` does: `check(data)` for the default model, or `check(cfg, data)`."""
    found, machine = Findings(), machine_of(Ranks(), resources_of(Ranks(), "cpu", None))
    with collecting() as problems:
        request = TrainRequest(data or cfg, cfg if data else None, overrides=overrides or {}, dialect=dialect)
        prepared = prepare(request, machine, on_dataset=lambda dataset: setattr(found, "dataset", dataset))
        found.dataset, found.model, found.changes = prepared.dataset, prepared.model, prepared.notes
    found.problems = list(dict.fromkeys(problems))
    return found


def _problem(problem: Problem) -> dict[str, Any]:
    severity = "error" if problem.is_error else "warning"
    return {"severity": severity, "file": str(problem.path or ""), "line": problem.line, "message": problem.message}


def _totals(dataset: Dataset, split: str) -> dict[str, int]:
    samples = dataset.split(split)
    counts = [len(s.boxes) + len(s.crowds) + len(s.dropped) for s in samples if s.label is None]
    return {
        "images": len(samples),
        "boxes": sum(counts),
        "dropped_boxes": sum(len(sample.dropped) for sample in samples),
        "background_images": counts.count(0),
    }


def _classes(dataset: Dataset) -> list[dict[str, Any]]:
    unit = "images" if dataset.is_classification else "boxes"
    counts = {split: class_counts(dataset, split) for split in ("all", *dataset.splits)}
    return [
        {"class_id": i, "name": name, unit: counts["all"][i], "splits": {s: counts[s][i] for s in dataset.splits}}
        for i, name in enumerate(dataset.names)
    ]


def _grid(model: Model, dataset: Dataset) -> dict[str, Any] | None:
    boxes = seen_boxes(model, dataset.split("train"))
    if not len(boxes.size):
        return None
    (rows, columns), fit = finest_grid(model), anchor_fit(model, boxes.size)
    return {
        "rows": rows,
        "columns": columns,
        "cell": cell_side(model),
        "box_sides": np.percentile(boxes.side, (5, 50, 95)).tolist(),
        "under_a_cell": float((boxes.side < cell_side(model)).mean()),
        "sharing_a_cell": sharing_a_cell(model, boxes) / len(boxes.size),
        "anchor_iou": fit.mean_iou if fit else None,
    }
