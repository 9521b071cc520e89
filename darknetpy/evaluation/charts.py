"""Plots precision-recall curves, the F1 curve and the confusion matrix."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from darknetpy.data.drawing import save_chart
from darknetpy.data.output_tag import free_output_path
from darknetpy.evaluation.detectors import F1_THRESHOLDS, RECALL_LEVELS, DetectorScore
from darknetpy.evaluation.scoring import Score
from darknetpy.graph.graph import ceil_div

CURVES, F1_CURVE, CONFUSION = "precision-recall.png", "f1.png", "confusion.png"
# Each named class has a colour, a line and a dot that no other shares.
STYLES: list[dict[str, Any]] = [
    {"color": f"C{colour}", "linestyle": line, "marker": dot}
    for dot, line in zip("os^Dv<>P", ("-", "--", "-.", ":") * 2, strict=True)
    for colour in range(10)
]
LEGEND_ROWS = 21
MAX_NUMBERED = 20  # with more classes, the matrix's cells have no room for their counts
MAX_NAMED = 90
MAX_NAME_LENGTH = 24


def draw_scores(score: Score, folder: Path) -> list[Path]:
    figures = {}
    names = [row.name for row in score.classes]
    # Class names must not be parsed as formulas, and may have characters that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        if isinstance(score, DetectorScore):
            figures = {CURVES: _curves(score), F1_CURVE: _f1_curve(score)}
            names.append("(nothing)")
        if score.confusion:
            figures[CONFUSION] = _confusion(np.array(score.confusion), [_short(name) for name in names])
        paths = [free_output_path(folder / name) for name in figures]
        for figure, path in zip(figures.values(), paths, strict=True):
            save_chart(figure, path)
    return paths


def _curves(score: DetectorScore) -> Figure:
    rows = sorted((row for row in score.classes if row.curve), key=lambda row: -(row.ap50 or 0))
    others, named = rows[: -len(STYLES)], rows[-len(STYLES) :]  # The weakest classes are the ones to look at.
    columns = ceil_div(len(named) + 2, LEGEND_ROWS)
    figure = Figure(figsize=(6.5 + 2.5 * columns, 5.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    if others:
        line, *_ = axes.plot(RECALL_LEVELS, np.transpose([row.curve for row in others]), color="0.8", linewidth=0.6)
        line.set_label(f"{len(others)} better classes")
    for row, style in zip(named, STYLES, strict=False):
        axes.plot(RECALL_LEVELS, row.curve, label=f"{row.ap50:.3f}  {_short(row.name)}", markevery=[], **style)
        if row.best:
            axes.plot(row.best.recall, row.best.precision, clip_on=False, **style)
    mean = np.mean([row.curve for row in rows] or [[0.0] * len(RECALL_LEVELS)], axis=0)
    axes.plot(RECALL_LEVELS, mean, "k", linewidth=2.5, label=f"{score.map50:.3f}  all classes")
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    axes.set_title("Precision and recall at IoU 0.5; a dot marks detect at its best threshold", loc="left")
    axes.grid(alpha=0.3)
    figure.legend(title="AP@0.5", loc="outside right upper", frameon=False, ncols=columns)
    return figure


def _f1_curve(score: DetectorScore) -> Figure:
    figure = Figure(figsize=(9, 5.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    axes.plot(F1_THRESHOLDS, score.f1_curve, "k", linewidth=2)
    axes.axvline(score.thresh, color="C0", linestyle="--", label=f"the threshold in use, {score.thresh:g}")
    if best := score.best:
        axes.plot(best.thresh, best.f1, "C1o", clip_on=False, label=f"the best: F1 {best.f1:.3f} at {best.thresh:.3f}")
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="score threshold", ylabel="F1")
    axes.set_title("F1 of all classes together, at IoU 0.5", loc="left")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def _confusion(counts: np.ndarray, names: Sequence[str]) -> Figure:
    side = float(np.clip(3 + 0.35 * len(names), 6, 14))
    figure = Figure(figsize=(side + 1, side), dpi=100, layout="constrained")
    axes, fractions = figure.subplots(), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure.colorbar(axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1), label="share of the row", shrink=0.7)
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= MAX_NAMED:
        size = 10 if len(names) <= 2 * MAX_NUMBERED else 7
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
        axes.set_yticks(range(len(names)), names, fontsize=size)
    for row, column in np.argwhere(counts) if len(names) <= MAX_NUMBERED + 1 else ():
        colour = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    return figure


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 3] + "..."
