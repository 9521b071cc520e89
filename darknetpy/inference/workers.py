"""Runs `detect` on many images in forked processes, which share the weights.

In one process, decoding, encoding and Python itself would wait for the GIL, and would interrupt the net's threads.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from PIL import Image

from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.cpu.thread_pool import limit_threads
from darknetpy.errors import DarknetError, Problem, UnreadableError, collected, log
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.results import Result, Still, read_if_still, results_of

MIN_IMAGES = 16
MAX_WORKERS = 8  # Each needs memory for an image and for the activations.
_KEPT_BLOCKS = 8  # of up to 16 MB, for Pillow to reuse; a fresh one takes as long to map as to fill

Outcome = Result | UnreadableError


class _Job(NamedTuple):
    predictor: Predictor
    draw: Callable[[Result], Result] | None


_jobs: list[_Job] = []  # in a worker, the one that it does


def can_fork(predictor: Predictor, images: int) -> bool:
    """Only Linux can fork safely. Starting a new Python would take as long as a hundred small images."""
    store = predictor.net.store
    return sys.platform == "linux" and isinstance(store, CpuStore) and store.threads > 1 and images >= MIN_IMAGES


def results_of_workers(
    predictor: Predictor, files: Sequence[Path], draw: Callable[[Result], Result] | None
) -> Generator[Outcome, None, None]:
    """Do as `results_of`. The workers also apply `draw`, and each `image` is the file."""
    store = cast(CpuStore, predictor.net.store)
    yield from results_of(predictor, files[:1], draws=bool(draw))  # The workers inherit the program that this compiles.
    workers, pending = min(store.threads, MAX_WORKERS), deque[Future[tuple[Outcome | None, list[Problem]]]]()
    settings = _Job(predictor, draw), store.threads // workers
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, settings)
    try:
        for index, file in enumerate(files[1:], 1):
            pending.extend(pool.submit(_work, each) for each in files[index + len(pending) : index + 3 * workers])
            outcome, problems = pending.popleft().result()
            for problem in problems:
                log.warning(problem.message)
            yield from [outcome] if outcome else results_of(predictor, [file], draws=bool(draw))
    except BrokenProcessPool:
        raise DarknetError("a worker process was killed, perhaps for lack of memory; try --threads 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(job: _Job, threads: int) -> None:
    _jobs.append(job)
    limit_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the workers.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    log.disabled = True
    Image.core.set_blocks_max(_KEPT_BLOCKS)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(file: Path) -> tuple[Outcome | None, list[Problem]]:
    ((predictor, draw),), problems = _jobs, list[Problem]()
    collected.set(problems)
    if not isinstance(still := read_if_still(file, predictor.reader, bool(draw)), Still):
        return still, problems
    result = still.result(predictor, file)
    return replace(draw(result) if draw else result, image=file), problems
