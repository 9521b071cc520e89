"""Charts of a run's loss, scores and learning rate, and of the learning rate that a cfg plans."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from darknetpy.data.drawing import save_chart
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.model_files import find_cfg
from darknetpy.training.optim.caffe_solver import apply_solver_file
from darknetpy.training.optim.schedule import check_schedule, learning_rate
from darknetpy.training.run.metrics import MetricsLog

MEAN_POINTS = 100
RAW_POINTS = 2000
PLANNED_POINTS = 10_000


def draw_chart(path: Path, metrics: MetricsLog, best: Sequence[float]) -> None:
    """`best` are the scores of the best weights, as the run reports them."""
    figure = Figure(figsize=(8, 8), dpi=100)
    figure.subplots_adjust(left=0.1, right=0.96, bottom=0.07, top=0.95, hspace=0.25)
    loss, scores, rate = figure.subplots(3, sharex=True, height_ratios=(3, 3, 2))
    updates = metrics.column("update")
    _draw_loss(loss, updates, metrics.column("loss"))
    _draw_scores(scores, metrics, best)
    _draw_rate(rate, updates, metrics.column("learning_rate"))
    _save(figure, path)


def plot_schedule(path: Path, cfg_name: str, solver: Path | None, dialect: str | None) -> None:
    cfg = read_cfg(find_cfg(cfg_name))
    if solver is not None:
        apply_solver_file(cfg, solver)
    options = build_model(cfg, dialect, quiet=True).options
    if not options.max_batches:
        where = Location(solver) if solver else Location(cfg.path, cfg.sections[0].line)
        raise DarknetError(f"the number of steps is missing; set {'max_iter' if solver else 'max_batches'}", where)
    check_schedule(cfg, options)
    figure = Figure(figsize=(8, 4), dpi=100)
    figure.subplots_adjust(left=0.1, right=0.96, bottom=0.13, top=0.91)
    updates = np.unique(np.linspace(1, options.max_batches, PLANNED_POINTS).round().astype(np.int64))
    axes = figure.subplots()
    _draw_rate(axes, updates, np.array([learning_rate(options, update) for update in updates.tolist()]))
    axes.set_title(f"lr_policy={options.lr_policy}" if options.lr_policy else f"policy={options.policy}", loc="right")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    figure.axes[-1].set_xlabel("step")
    figure.axes[-1].xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    figure.axes[-1].xaxis.set_major_formatter("{x:,.0f}")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    save_chart(figure, path)


def _draw_loss(axes: Axes, updates: np.ndarray, losses: np.ndarray) -> None:
    axes.set_title("Training loss", loc="left")
    raw = _means(losses, RAW_POINTS)
    axes.plot(_means(updates, RAW_POINTS), raw, color="C0", alpha=0.25, linewidth=0.8)
    marker = "." if len(losses) < MEAN_POINTS else None
    axes.plot(_means(updates, MEAN_POINTS), _means(losses, MEAN_POINTS), color="C0", marker=marker)
    if len(raw) and 0 < 20 * raw.min() < raw.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(0, 0)))


def _draw_scores(axes: Axes, metrics: MetricsLog, best: Sequence[float]) -> None:
    axes.set_title("Validation", loc="left")
    axes.set_ylim(0, 1.02)
    for column, title in enumerate(metrics.titles):
        scores = [pair[column] for pair in metrics.scores.values()]
        label = f"{title} (best weights: {best[column]:.3f})" if column < len(best) else title
        axes.plot(list(metrics.scores), scores, f"C{column + 1}o-", markersize=4, label=label, clip_on=False)
    axes.legend(frameon=False)


def _draw_rate(axes: Axes, updates: np.ndarray, rates: np.ndarray) -> None:
    axes.set_title("Learning rate", loc="left")
    every = max(len(rates) // PLANNED_POINTS, 1)
    axes.plot(updates[::every], rates[::every], color="C3", marker="." if len(rates) < MEAN_POINTS else None)
    axes.set_ylim(0, 1.05 * rates.max(initial=0) or 1)
    axes.yaxis.set_major_formatter("{x:g}")


def _means(values: np.ndarray, count: int) -> np.ndarray:
    """Reduce `values` to at most `count` points, each the mean of consecutive values."""
    if len(values) <= count:
        return values
    edges = np.linspace(0, len(values), count + 1).astype(int)
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)
