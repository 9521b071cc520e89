"""Time `darknetpy train` on one and on two single-threaded MPI ranks, and project the speed-up to 64 machines."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from timing import step_times

from darknetpy import load
from darknetpy.network.memory import parameter_count

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
BATCH, SUBDIVISIONS, MACHINES = 64, 8, 64
LATENCY = 50e-6  # seconds for one message; an assumption


def seconds_per_step(cfg: str, data: Path, ranks: int, updates: int) -> tuple[float, int]:
    """Return the median time of a step, and the size of the gradient in bytes."""
    keys = ["--set", f"net.batch={BATCH}", "--set", f"net.subdivisions={SUBDIVISIONS}", "--threads", "1"]
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "darknetpy", "train", cfg, data, *keys, "--max-batches", str(updates)]
        subprocess.run([MPIEXEC, "-n", str(ranks), *command, "--out", run], check=True, capture_output=True)
        times = step_times(Path(run))[1:]  # the first interval includes timing the validation
        return float(np.median(np.diff(times))), 4 * parameter_count(load(run).model)


def project(seconds_per_image: float, gradient_bytes: int) -> None:
    """Print the speed-up with a ring all-reduce, which sends the gradient nearly twice and is not overlapped."""
    click.echo("\n| Cores/machine | Images/machine | Compute, ms | 10 Gbit/s | 100 Gbit/s |\n|---|---|---|---|---|")
    for cores, images in ((1, 1), (1, 8), (16, 1), (16, 8)):
        compute = images * seconds_per_image / cores
        exchanges = [2 * (MACHINES - 1) * (8 * gradient_bytes / MACHINES / rate + LATENCY) for rate in (10e9, 100e9)]
        speeds = " | ".join(f"{MACHINES * compute / (compute + exchange):.0f}x" for exchange in exchanges)
        click.echo(f"| {cores} | {images} | {1e3 * compute:.0f} | {speeds} |")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--cfg", default="yolov4-tiny", show_default=True)
@click.option("--updates", default=6, show_default=True)
@click.option("--rounds", default=6, show_default=True, help="How many times to time each case; the best counts.")
def main(data: Path, cfg: str, updates: int, rounds: int) -> None:
    turns = [[seconds_per_step(cfg, data, ranks, updates) for ranks in (1, 2)] for _ in range(rounds)]
    click.echo(f"Seconds per step, by round: {[[round(seconds, 2) for seconds, _ in turn] for turn in turns]}")
    (one, gradient_bytes), (two, _) = map(min, zip(*turns, strict=True))
    click.echo(f"1 rank {one:.2f} s, 2 ranks {two:.2f} s: {one / two:.2f}x. Gradient: {gradient_bytes / 1e6:.1f} MB")
    project(one / BATCH, gradient_bytes)


if __name__ == "__main__":
    main()
