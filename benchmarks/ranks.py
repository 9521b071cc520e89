"""Two ranks of one thread against one, as `darknetpy train` runs, and a projection from that to 64 machines."""

import csv
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from darknetpy import load
from darknetpy.network.memory import parameter_count

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
BATCH, SUBDIVISIONS, MACHINES = 64, 8, 64
LATENCY = 50e-6  # seconds for one message; an assumption


def seconds_per_update(cfg: str, data: Path, ranks: int, updates: int) -> tuple[float, int]:
    """The median, and the bytes of gradient."""
    keys = ["--set", f"net.batch={BATCH}", "--set", f"net.subdivisions={SUBDIVISIONS}", "--threads", "1"]
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "darknetpy", "train", cfg, data, *keys, "--max-batches", str(updates)]
        subprocess.run([MPIEXEC, "-n", str(ranks), *command, "--out", run], check=True, capture_output=True)
        with Path(run, "metrics.csv").open() as file:
            times = [float(row["seconds"]) for row in csv.DictReader(file)]
        # The first interval holds a rehearsal of the validation.
        return float(np.median(np.diff(times)[1:])), 4 * parameter_count(load(run).model)


def project(seconds_per_image: float, gradient_bytes: int) -> None:
    """A ring all-reduce sends the gradient nearly twice over each link. None of that is taken to be hidden."""
    click.echo("\n| Cores a machine | Images a machine | Compute, ms | 10 Gbit/s | 100 Gbit/s |\n|---|---|---|---|---|")
    for cores, images in ((1, 1), (1, 8), (16, 1), (16, 8)):
        compute = images * seconds_per_image / cores
        exchanges = [2 * (MACHINES - 1) * (8 * gradient_bytes / MACHINES / rate + LATENCY) for rate in (10e9, 100e9)]
        speeds = " | ".join(f"{MACHINES * compute / (compute + exchange):.0f}x" for exchange in exchanges)
        click.echo(f"| {cores} | {images} | {1e3 * compute:.0f} | {speeds} |")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--cfg", default="yolov4-tiny", show_default=True)
@click.option("--updates", default=6, show_default=True)
@click.option("--rounds", default=6, show_default=True, help="Turns that each side gets. The better counts.")
def main(data: Path, cfg: str, updates: int, rounds: int) -> None:
    turns = [[seconds_per_update(cfg, data, ranks, updates) for ranks in (1, 2)] for _ in range(rounds)]
    click.echo(f"Turns, seconds an update: {[[round(seconds, 2) for seconds, _ in turn] for turn in turns]}")
    (one, gradient_bytes), (two, _) = map(min, zip(*turns, strict=True))
    click.echo(
        f"One rank {one:.2f} s, two ranks {two:.2f} s: {one / two:.2f}x. Gradient: {gradient_bytes / 1e6:.1f} MB"
    )
    project(one / BATCH, gradient_bytes)


if __name__ == "__main__":
    main()
