"""Time `darknetpy train` on one and on two single-threaded MPI ranks."""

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
BATCH, SUBDIVISIONS = 64, 8


def seconds_per_step(cfg: str, data: Path, ranks: int, updates: int) -> tuple[float, int]:
    """Return the median time of a step, and the size of the gradient in bytes."""
    keys = ["--set", f"net.batch={BATCH}", "--set", f"net.subdivisions={SUBDIVISIONS}", "--threads", "1"]
    keys += ["--weights", "none"]
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "darknetpy", "train", cfg, data, *keys, "--max-batches", str(updates)]
        subprocess.run([MPIEXEC, "-n", str(ranks), *command, "--out", run], check=True, capture_output=True)
        times = step_times(Path(run))[1:]  # the first interval includes timing the validation
        return float(np.median(np.diff(times))), 4 * parameter_count(load(run).model)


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


if __name__ == "__main__":
    main()
