"""Telling the user how far a run has come, and how long it will take."""

from collections import deque
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from darknetpy.errors import log
from darknetpy.training.loop import Listener, Loop, Step

RECENT_STEPS = 200
STEPS_IN_SHOWN_LOSS = 20
SECONDS_BEFORE_FORECAST = 2.0
LONG_RUN_SECONDS = 3600
UNITS = (("days", 86400), ("h", 3600), ("min", 60))


class Progress(NamedTuple):
    update: int
    updates: int
    loss: float
    images_per_second: float
    seconds_left: float

    def details(self) -> str:
        speed = f"{self.images_per_second:.{0 if self.images_per_second >= 100 else 1}f} images/s"
        return f"loss {self.loss:.4g}  {speed}  {duration(self.seconds_left)} left"


class ProgressReporter(Listener):
    def __init__(self, report: Callable[[Progress], object], minutes: float) -> None:
        self._report, self._limit = report, 60 * minutes
        self._recent: deque[float] = deque(maxlen=RECENT_STEPS)
        self._timed_seconds, self._needs_forecast = 0.0, not minutes

    def on_step(self, loop: Loop, step: Step) -> None:
        trainer, done = loop.trainer, loop.trainer.update
        if done > loop.first_update + 1:  # The first step also allocates and plans.
            self._recent.append(step.seconds)
            self._timed_seconds += step.seconds
        if not (step.is_tick and loop.ranks.is_root):
            return
        seconds, total = max(fmean(self._recent or [step.seconds]), 1e-6), trainer.options.max_batches
        if self._limit:
            left = self._limit - loop.elapsed
        else:  # The steps to come may have larger or smaller inputs than the recent ones.
            growth = loop.sizes.mean_cost(done, total) / loop.sizes.mean_cost(done - len(self._recent), done)
            left = trainer.updates_left * seconds * growth + loop.validator.cost
        loss = float(loop.metrics.column("loss", last=STEPS_IN_SHOWN_LOSS).mean())
        self._report(Progress(done, total, loss, trainer.options.images_per_update / seconds, left))
        is_known = self._timed_seconds >= SECONDS_BEFORE_FORECAST or done - loop.first_update >= trainer.updates_left
        if self._needs_forecast and is_known and trainer.updates_left:
            self._needs_forecast = False
            hint = "; --minutes M fits the whole schedule into M minutes" if left > LONG_RUN_SECONDS else ""
            log.info(f"The {total} steps will take about {duration(loop.elapsed + left)} in all{hint}")


def duration(seconds: float) -> str:
    for name, size in UNITS:
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {name}"
    return f"{max(seconds, 0):.0f} s"
