"""What both sides of a comparison share: the clock, the batch and the report."""

import json
import time
from collections.abc import Callable

import numpy as np

TRAINING_BATCH = 8


def milliseconds(run: Callable[[], object], seconds: float) -> float:
    """The tenth percentile of the calls made in `seconds`, after two to warm up."""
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


def report(mode: str, ms: float) -> None:
    print(json.dumps({mode: round(ms, 3)}))
