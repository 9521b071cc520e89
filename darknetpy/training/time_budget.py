"""How long a run has taken, and how long its next updates will."""

import time
from collections import deque
from statistics import fmean

RECENT_UPDATES = 200
UNITS = (("days", 86400), ("h", 3600), ("min", 60))


class Clock:
    """`started` is a reading of time.monotonic; `earlier` is what other processes spent on this run."""

    def __init__(self, started: float, earlier: float = 0.0) -> None:
        self._zero = started - earlier
        self._recent: deque[float] = deque(maxlen=RECENT_UPDATES)
        self.guess = 0.0  # seconds for an update, until one has been timed
        self.training = 0.0  # seconds spent in timed updates

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._zero

    @property
    def seconds_per_update(self) -> float:
        return max(fmean(self._recent) if self._recent else self.guess, 1e-6)

    @property
    def slowest(self) -> float:
        return max(self._recent, default=self.guess)

    def add_update(self, seconds: float) -> None:
        self._recent.append(seconds)
        self.training += seconds


def duration(seconds: float) -> str:
    for name, size in UNITS:
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {name}"
    return f"{max(seconds, 0):.0f} s"
