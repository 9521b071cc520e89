"""Timing and memory measurements that the benchmarks share."""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

TRAINING_BATCH = 8


def milliseconds(run: Callable[[], object], seconds: float) -> float:
    """Return the tenth percentile of the call times within `seconds`, after two warm-up calls."""
    run(), run()
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.percentile(times, 10))


def inference_ms(run: Callable[[], object]) -> float:
    return milliseconds(run, 2.5)


def training_ms(step: Callable[[], object]) -> float:
    return milliseconds(step, 5) / TRAINING_BATCH


def step_times(run: Path) -> list[float]:
    with (run / "metrics.csv").open() as file:
        return [float(row["seconds"]) for row in csv.DictReader(file)]


def run_python(*arguments: object, **options: Any) -> tuple[bytes, float]:
    """Run Python in a new process, and return its standard output and its peak memory in MB."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, **options) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return output, round(usage.ru_maxrss * 1024 / 1e6, 1)


def report(mode: str, ms: float) -> None:
    print(json.dumps({mode: round(ms, 3)}))
