"""Kill a run with SIGKILL at random moments, resume it each time, and compare its result with an uninterrupted run's.

python benchmarks/kills.py -- lenet5 mnist --epochs 2 --seed 1 --set net.snapshot=50
"""

import hashlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

TRAIN = (sys.executable, "-m", "darknetpy", "train")
POLL = 0.001


def saved(run: Path) -> dict:
    return json.loads((run / "run.json").read_text()) if run.exists() else {"update": -1}


def wait_for(condition: Callable[[], object], process: subprocess.Popen) -> None:
    while process.poll() is None and not condition():
        time.sleep(POLL)


def kill_once(command: list[str], run: Path, step: int, start_up: float, rng: random.Random) -> str:
    """Kill the run once: the first time as its folder appears, and later during start-up or after `step`."""
    moment = rng.choice(("start-up", "training", "training", "a save", "a save")) if run.exists() else "first files"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        if moment == "first files":
            wait_for(run.exists, process)
        elif moment == "start-up":
            deadline, first = time.monotonic() + rng.uniform(0, start_up), saved(run)["update"]
            wait_for(lambda: time.monotonic() > deadline or saved(run)["update"] > first, process)
        else:
            step = max(step, saved(run)["update"] + 1)
            wait_for(lambda: saved(run)["update"] >= step, process)
            if moment == "a save":
                wait_for((run / ".saving").exists, process)
            time.sleep(rng.uniform(0, 0.01 if moment == "a save" else 0.1))
        if process.poll() is not None:
            raise click.ClickException(f"the run ended before the kill; make it longer\n{process.stderr.read()}")
        process.kill()
    return moment


@click.command()
@click.argument("arguments", nargs=-1, required=True)
@click.option("--kills", default=20, show_default=True)
@click.option("--moments", default=0, show_default=True, help="Seed for the times of the kills.")
def main(arguments: tuple[str, ...], kills: int, moments: int) -> None:
    """ARGUMENTS are those of `darknetpy train`, without --out. Set net.snapshot to a hundredth of the run or less."""
    rng = random.Random(moments)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, run = Path(folder, "unbroken"), Path(folder, "killed")
        began = time.monotonic()
        with subprocess.Popen([*TRAIN, *arguments, "--out", unbroken]) as process:
            wait_for(unbroken.exists, process)
            start_up = time.monotonic() - began
        if process.returncode:
            sys.exit(process.returncode)
        updates = saved(unbroken)["update"]
        command = [*TRAIN, *arguments, "--out", str(run)]
        for number, step in enumerate(sorted(rng.randrange(int(0.8 * updates)) for _ in range(kills)), 1):
            moment = kill_once(command, run, step, start_up, rng)
            left = " ".join(sorted(path.name for path in run.glob(".*")))
            click.echo(f"kill {number:2} in {moment:11}: at step {saved(run)['update']} of {updates}; left {left}")
            command = [*TRAIN, "--resume", str(run)]
        subprocess.run(command, check=True)
        digests = [hashlib.sha256((path / "last.weights").read_bytes()).hexdigest() for path in (unbroken, run)]
        listings = [sorted(file.name for file in path.iterdir()) for path in (unbroken, run)]
    click.echo(f"unbroken {digests[0]}\nkilled   {digests[1]}")
    if digests[0] != digests[1] or listings[0] != listings[1]:
        raise click.ClickException(f"the runs differ; their files are {listings[0]} and {listings[1]}")
    click.echo(f"After {kills} kills, last.weights is the same, byte for byte.")


if __name__ == "__main__":
    main()
