"""Measure what `darknetpy train DATA --minutes 3` learns, and what Ultralytics does in that time if it is installed.

Each DATA needs a validation split. The last weights are scored on all of it, and the median of the seeds is printed.
A classifier is scored on its test split, if it has one.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from math import ceil
from pathlib import Path

import click
import numpy as np
from timing import step_times

import darknetpy
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.inference.load import Net
from darknetpy.system import usable_cores

MIN_BOXES = 20  # of a class whose F1 counts
PEER_SIDE, PEER_BATCH = 416, 16


def train(data: Path, run: Path, model: Path | None, *flags: object) -> float:
    """Train in a process of its own, and return its peak memory in GB."""
    command = [sys.executable, "-m", "darknetpy", "train", *filter(None, [model]), data, "--out", run, *flags]
    process = subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"training on {data} failed")
    return usage.ru_maxrss * 1024 / 1e9


def default_output(net: Net, data: Path) -> dict[str, float]:
    """Score `detect` at its default thresholds. The gap is the most that any class loses against its best threshold."""
    classes = darknetpy.evaluate(net, data, "valid").classes
    hits, false, missed = (sum(getattr(row, count) for row in classes) for count in ("tp", "fp", "fn"))
    common = [row for row in classes if row.boxes >= MIN_BOXES and row.best]
    gap = max((row.best.f1 - 2 * row.tp / (row.tp + row.fp + row.boxes) for row in common), default=0)
    shown, objects = hits + false, hits + missed
    return {"F1": 2 * hits / (shown + objects), "largest F1 gap": gap, "boxes/object": shown / objects}


def megapixels_a_second(pixels: int, step_ends: list[float]) -> float:
    """The median over runs of five steps leaves out the pauses for validation."""
    return 5 * pixels / np.median(np.diff(step_ends[::5])) / 1e6


def ours(data: Path, minutes: float, seed: int, flags: list[str], model: Path | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        memory = train(data, run, model, "--minutes", minutes, "--seed", seed, *flags)
        last = darknetpy.load(run, run / "last.weights")
        if not last.model.is_detector:
            return {"top-1": darknetpy.evaluate(last, data).top1, "peak GB": memory, "images/1000": last.seen / 1000}
        score = darknetpy.evaluate(last, data, "valid")
        options, times = last.model.options, step_times(run)
        pixels = options.images_per_update * (options.train_crop**2 or options.width * options.height)
        speed = megapixels_a_second(pixels, times[-len(times) // 5 :])  # The crops have their full size by then.
        detections = default_output(darknetpy.load(run), data)
    accuracy = {"mAP@0.5": score.map50, "mAP@0.5:0.95": score.map50_95, **detections}
    return accuracy | {"peak GB": memory, "images/1000": last.seen / 1000, "Mpixels/s": speed}


def ultralytics(data: Path, minutes: float, seed: int, flags: list[str], model: Path | None) -> dict[str, float]:
    import torch
    from ultralytics import YOLO

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(data, Path(folder, "data")))  # It writes caches beside the labels.
        # At its default of 640 pixels, a few minutes would hold only about two epochs.
        side = min(ceil(max(max(sample.size) for sample in open_dataset(data).split("train")) / 32) * 32, PEER_SIDE)
        net, steps = YOLO(model.with_suffix(".pt") if model else "yolo11n.pt"), []
        net.add_callback("on_train_start", lambda _: torch.set_num_threads(usable_cores()))  # It would leave one idle.
        net.add_callback("on_train_batch_end", lambda _: steps.append(time.perf_counter()))
        settings = {"time": minutes / 60, "seed": seed, "imgsz": side, "batch": PEER_BATCH, "device": "cpu"}
        boxes = net.train(data=copy / "data.yaml", project=folder, cache="ram", val=False, plots=False, **settings).box
    speed = megapixels_a_second(PEER_BATCH * side**2, steps)
    return {"mAP@0.5": boxes.map50, "mAP@0.5:0.95": boxes.map, "Mpixels/s": speed}


def show(title: str, figures: dict[str, float]) -> None:
    click.echo(f"{title}: " + ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1, required=True, metavar="DATA...", type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=3.0, show_default=True)
@click.option("--seed", "seeds", multiple=True, default=(0, 1, 2), show_default=True)
@click.option("--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Passed on to darknetpy train.")
@click.option(
    "--model", type=click.Path(exists=True, path_type=Path), help="Start from this ONNX file, with its .pt beside it."
)
@click.option("--only", type=click.Choice(["ours", "ultralytics"]), help="Run only this program.")
def main(
    datasets: tuple[Path, ...],
    minutes: float,
    seeds: tuple[int, ...],
    overrides: tuple[str, ...],
    model: Path | None,
    only: str | None,
) -> None:
    flags = [f"--set={override}" for override in overrides]
    for data in datasets:
        has_peer = find_spec("ultralytics") and (data / "data.yaml").exists()
        programs = (ours, ultralytics) if has_peer else (ours,)
        for program in (each for each in programs if only in (None, each.__name__)):
            results = []
            for seed in seeds:
                results.append(program(data, minutes, seed, flags, model))
                show(f"{data.name}, {program.__name__}, seed {seed}", results[-1])
            medians = {name: statistics.median(result[name] for result in results) for name in results[0]}
            show(f"{data.name}, {program.__name__}, median", medians)


if __name__ == "__main__":
    main()
