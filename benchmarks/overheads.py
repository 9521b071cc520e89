"""Measure the costs outside the kernels: start-up time, data loading, and memory over a long run."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
import numpy as np
from ours import random_targets
from PIL import Image
from timing import milliseconds, step_times

import darknetpy
from darknetpy.data.drawing import JPEG_QUALITY
from darknetpy.inference.sources import files_in
from darknetpy.system import usable_cores
from darknetpy.training.progress import Progress

COMMAND = Path(sys.executable).with_name("darknetpy")
File = click.Path(exists=True, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


def seconds_for(*arguments: object, **settings: str) -> float:
    settings["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    start = time.perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], env=os.environ | settings, check=True, capture_output=True)
    return time.perf_counter() - start


@main.command()
@click.argument("files", nargs=3, type=File, metavar="CFG WEIGHTS IMAGE")
def start(files: tuple[Path, ...]) -> None:
    """Time whole processes: --help, and detect with an empty and with a warm kernel cache."""
    click.echo(f"--help: {median(seconds_for('--help') for _ in range(9)):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        cold, *warm = (seconds_for("detect", *files, "--out", folder, DARKNETPY_CACHE=folder) for _ in range(10))
    click.echo(f"detect: {cold:.1f} s with an empty cache, then {median(warm):.2f} s")


@main.command()
@click.argument("files", nargs=-1, type=File, metavar="MODEL... IMAGE")
def photo(files: tuple[Path, ...]) -> None:
    """Compare `detect` and `draw` on one image with the work that they cannot avoid."""
    net, path = darknetpy.load(*files[:-1]), files[-1]
    x, picture, found = np.zeros((1, *net.model.input_shape), np.float32), Image.open(path), net.detect(path)
    jobs = {
        "decoding": lambda: Image.open(path).load(),
        "net.forward": lambda: net.forward(x),
        "detect on the file": lambda: net.detect(path),
        "detect on Image.open": lambda: net.detect(Image.open(path)),
        "detect on a decoded image": lambda: net.detect(picture),
        "one copy": picture.copy,
        "draw": lambda: darknetpy.draw(picture, found),
    }
    for name, job in jobs.items():
        click.echo(f"{name}: {milliseconds(job, 1):.1f} ms")


@main.command()
@click.argument("files", nargs=-1, type=File, metavar="MODEL... FOLDER")
def folder(files: tuple[Path, ...]) -> None:
    """Compare `detect FOLDER`, less its start-up, with the time of its parts on one core, divided among the cores."""
    net, paths = darknetpy.load(*files[:-1], threads=1), files_in(files[-1])

    def one_by_one() -> float:
        began = time.perf_counter()
        for path in paths:
            picture = Image.open(path).convert("RGB")
            darknetpy.draw(picture, net.detect(picture)).save(io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return (time.perf_counter() - began) / len(paths)

    def command() -> float:
        with tempfile.TemporaryDirectory() as out:
            first, whole = (seconds_for("detect", *files[:-1], each, "--out", out) for each in (paths[0], files[-1]))
        return (whole - first) / (len(paths) - 1)

    serial, measured = np.min([(one_by_one(), command()) for _ in range(3)], axis=0) * 1e3
    share = serial / usable_cores() / measured
    click.echo(f"{measured:.1f} ms an image, and {serial:.1f} on one core: {share:.0%} of what the cores allow")


def bare_steps_per_second(run: Path, steps: int) -> float:
    net, rng = darknetpy.load(run), np.random.default_rng(0)
    trainer, targets = darknetpy.Trainer(net), random_targets(rng, net.model.classes)
    x = rng.random((len(targets), *net.model.input_shape), np.float32)
    trainer.step(x, targets)
    began = time.perf_counter()
    for _ in range(steps):
        trainer.step(x, targets)
    return steps / (time.perf_counter() - began)


@main.command()
@click.argument("cfg")
@click.argument("data", type=File)
@click.option("--updates", default=150, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def loader(cfg: str, data: Path, updates: int, rounds: int) -> None:
    """Compare the train command, which also augments, validates and saves, with Trainer.step alone."""
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            whole = seconds_for("train", cfg, data, "--max-batches", updates, "--set", "net.batch=8", "--out", folder)
            times = step_times(Path(folder))
            running, bare = (updates - 1) / (times[-1] - times[0]), bare_steps_per_second(Path(folder), updates // 2)
        shares = f"{running / bare:.0%} from its first step to its last, {updates / whole / bare:.0%} as a process"
        click.echo(f"Trainer.step: {8 * bare:.1f} images/s. train: {shares}")


@main.command()
@click.argument("cfg")
@click.argument("data", type=File)
@click.option("--updates", default=1000, show_default=True)
def memory(cfg: str, data: Path, updates: int) -> None:
    """Print the resident memory at intervals during a run with random=1."""

    def report(progress: Progress) -> None:
        if progress.update % (updates // 10) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            click.echo(f"step {progress.update}: {pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f} MB")

    with tempfile.TemporaryDirectory() as folder:
        # Without max_delta, Darknet's CIoU gradient can make a randomly initialised net diverge.
        overrides = {"yolo.random": 1, "yolo.max_delta": 2, "net.batch": 8, "net.subdivisions": 1}
        darknetpy.train(
            cfg, data, weights="none", max_batches=updates, out=folder, overrides=overrides, progress=report
        )


if __name__ == "__main__":
    main()
