"""The clock that times a run. It stands still during work that is done once for all runs, such as a download.

It is not `time.monotonic`, which on Windows before Python 3.13 ticks every 15.6 ms, longer than a small net's step.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pauses = 0  # how many are under way; they may be nested, or overlap in different threads
_behind = 0.0  # the seconds that all finished pauses took
_stopped_at = 0.0


def now() -> float:
    """Return seconds from an arbitrary start, like `time.perf_counter`, but without the pauses."""
    with _lock:
        return (_stopped_at if _pauses else time.perf_counter()) - _behind


@contextmanager
def paused() -> Iterator[None]:
    global _pauses, _behind, _stopped_at
    with _lock:
        if not _pauses:
            _stopped_at = time.perf_counter()
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if not _pauses:
                _behind += time.perf_counter() - _stopped_at
