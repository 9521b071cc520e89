"""chart.png: the loss and the validation scores over a run."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from darknetpy.formats.files import replacing
from darknetpy.training.history import SCORE_TITLES, History

MEAN_POINTS = 100
RAW_POINTS = 2000


def draw_chart(path: Path, history: History) -> None:
    figure = Figure(figsize=(8, 6), dpi=100)
    figure.subplots_adjust(left=0.1, right=0.97, bottom=0.09, top=0.94, hspace=0.25)
    above, below = figure.subplots(2, sharex=True)
    _draw_loss(above, history)
    _draw_scores(below, history)
    below.set_xlabel("update")
    below.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    for axes in (above, below):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format="png")


def _draw_loss(axes: Axes, history: History) -> None:
    curve = np.array([(row.update, row.loss) for row in history.rows]).reshape(-1, 2)
    axes.set_title("Training loss", loc="left")
    axes.plot(*_means(curve, RAW_POINTS).T, color="C0", alpha=0.25, linewidth=0.8)
    axes.plot(*_means(curve, MEAN_POINTS).T, color="C0", marker="." if len(curve) < MEAN_POINTS else None)
    losses = curve[:, 1]
    if len(losses) and 0 < 20 * losses.min() < losses.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0, 0)))


def _draw_scores(axes: Axes, history: History) -> None:
    scored = [row for row in history.rows if row.scores]
    axes.set_title("Validation", loc="left")
    axes.set_ylim(0, 1.02)
    for column, name in enumerate(history.score_names):
        scores = [row.scores[column] for row in scored]
        label = f"{SCORE_TITLES[name]} (best {max(scores):.3f})" if scores else SCORE_TITLES[name]
        axes.plot([row.update for row in scored], scores, f"C{column + 1}o-", markersize=4, label=label, clip_on=False)
    axes.legend(frameon=False)


def _means(curve: np.ndarray, count: int) -> np.ndarray:
    """At most `count` points, each the mean of a run of neighbours."""
    if len(curve) <= count:
        return curve
    return np.array([part.mean(axis=0) for part in np.array_split(curve, count)])
