"""Timing a run: how long it will take, how many steps fit into `--minutes`, and when there is time to validate."""

from collections import deque
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from darknetpy import clock
from darknetpy.errors import log
from darknetpy.training.batches import InputSizes
from darknetpy.training.optim.schedule import stretched
from darknetpy.training.run.checkpoint import Checkpoints
from darknetpy.training.validation import Validator

RECENT_UPDATES = 200
VALIDATION_SHARE = 0.05  # of the run's time
MIN_VALIDATIONS = 3  # in a timed run
QUICK_SHARE = 0.007  # of a timed run, for each validation if it cannot afford that many whole ones
FINAL_SHARE = 0.035  # of a timed run, for its last validation
MAX_VALIDATIONS = 100
SPARE_INTERVAL = 0.75  # of the time between validations: room for the start, the end and changes of speed
OVERHEAD = 1.05  # the factor that validating and saving add to the time of a step
FORWARD_PASSES_PER_UPDATE = 3  # a step takes about as long as this many forward passes
SECONDS_TO_EXIT = 1.0
SECONDS_BEFORE_FORECAST = 2.0
LONG_RUN_SECONDS = 3600
UPDATES_IN_SHOWN_LOSS = 20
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


class TimeBudget:
    """Times a run's steps and plans the rest of it. `started` is a reading of `clock.now`."""

    def __init__(self, started: float, checkpoints: Checkpoints, sizes: InputSizes, validator: Validator) -> None:
        self.checkpoints, self.sizes, self.validator, self.ranks = checkpoints, sizes, validator, validator.ranks
        self.trainer, self.record = checkpoints.trainer, checkpoints.record
        self.first_update = self.trainer.update  # above 0 in a resumed run
        self._run_start = started - self.record.seconds  # includes the time spent before a resume
        self._original_schedule = replace(self.trainer.options, **self.record.recipe)
        self._recent: deque[float] = deque(maxlen=RECENT_UPDATES)  # seconds per step, scaled to the full input size
        self._estimated_seconds = 0.0  # seconds per step, used until a step has been timed
        self._timed_seconds = 0.0
        self._has_forecast = self._has_shrunk = False

    @property
    def elapsed(self) -> float:
        return clock.now() - self._run_start

    @property
    def seconds_per_update(self) -> float:
        return max(fmean(self._recent) if self._recent else self._estimated_seconds, 1e-6)

    def add_update(self, seconds: float) -> None:
        self._recent.append(seconds / self.sizes.relative_cost(self.trainer.update - 1))
        self._timed_seconds += self._recent[-1]

    def measure_costs(self) -> None:
        """Time validation, use that to estimate a step's time, and validate on fewer images if time is short."""
        validator, record, all_images = self.validator, self.record, self.validator.final_images
        validator.measure_cost()
        self._estimated_seconds = validator.seconds_per_batch * len(self.trainer.passes) * FORWARD_PASSES_PER_UPDATE
        if record.minutes and not self._has_shrunk:
            self._has_shrunk = True
            total = 60 * record.minutes
            is_cheap = MIN_VALIDATIONS * validator.final_cost <= VALIDATION_SHARE * total
            validator.shrink_to((FINAL_SHARE if is_cheap else QUICK_SHARE) * total, FINAL_SHARE * total)
            # A resumed run scores the same images, or its scores could not be compared with the best so far.
            validator.images = record.validation_images = record.validation_images or validator.images
            if validator.images < all_images:
                more = f", and {validator.final_images} at the end" if validator.final_images > validator.images else ""
                log.info(f"To meet the time limit, validation uses {validator.images} of its {all_images} images{more}")

    def plan(self) -> None:
        """Stretch the schedule to the number of steps that the time limit still allows."""
        done, sizes = self.trainer.update, self.sizes
        save_seconds = 1.5 * self.checkpoints.cost + min(self.checkpoints.chart_cost, 1.0)
        reserved = 1.3 * (self.validator.final_cost + save_seconds) + SECONDS_TO_EXIT  # margins, so as not to overrun
        slowest_step = max(self._recent, default=self._estimated_seconds)
        seconds_left = 60 * self.record.minutes - self.elapsed - reserved - slowest_step
        for _ in range(2):  # with `grow_from`, each step's input size depends on the run's length, so iterate
            seconds_each = self.seconds_per_update * sizes.mean_cost(done, sizes.updates)
            sizes.updates = done + max(int(seconds_left / (OVERHEAD * seconds_each)), 0)
        sizes.updates = self.ranks.broadcast(sizes.updates)
        self.trainer.reschedule(stretched(self._original_schedule, sizes.updates, frozenset(self.record.kept)))

    def has_time_to_validate(self, last_validated: int) -> bool:
        """Return whether enough steps have passed since the previous validation, and enough remain, to run another."""
        done, seconds = self.trainer.update, self._seconds_between_validations()
        affordable_gap = seconds / self.seconds_per_update / self.sizes.relative_cost(done)
        gap = max(affordable_gap, self.trainer.options.max_batches / MAX_VALIDATIONS, 1)
        return not self.record.by_epochs and min(done - last_validated, self.trainer.updates_left) >= gap

    def _seconds_between_validations(self) -> float:
        validator, total = self.validator, 60 * self.record.minutes
        cost = max(validator.cost + self.checkpoints.cost, 1e-6)
        if not total:
            return cost / VALIDATION_SHARE
        allowed = VALIDATION_SHARE * total
        count = (allowed - (validator.final_cost - validator.cost)) / cost
        # The chart and the advice need a few points, so the earlier ones may take a second share of the time.
        fewest = min(MIN_VALIDATIONS, 1 + allowed // cost)
        return total / max(count, fewest + SPARE_INTERVAL)

    def progress(self) -> Progress:
        done, options = self.trainer.update, self.trainer.options
        loss = float(self.checkpoints.metrics.column("loss", last=UPDATES_IN_SHOWN_LOSS).mean())
        seconds = self.seconds_per_update if self._recent or self._estimated_seconds else self.elapsed  # one step only
        speed = options.images_per_update / max(seconds, 1e-6) / self.sizes.relative_cost(done)
        return Progress(
            done, options.max_batches, loss, speed, self._training_seconds_left() + self.validator.final_cost
        )

    def forecast(self) -> None:
        """Log how long the run will take. This happens once, as soon as enough steps have been timed."""
        done, left = self.trainer.update, self.trainer.updates_left
        is_early = self._timed_seconds < SECONDS_BEFORE_FORECAST and done - self.first_update < left
        if self._has_forecast or is_early or not left:
            return
        self._has_forecast = True
        # With multi-scale training, the remaining steps may use larger or smaller inputs than those timed so far.
        area_ratio = self.sizes.mean_area(done, done + left) / self.sizes.mean_area(self.first_update, done)
        seconds = self._training_seconds_left() * area_ratio + self.validator.cost + SECONDS_TO_EXIT
        hint = "; --minutes M fits the whole schedule into M minutes" if seconds > LONG_RUN_SECONDS else ""
        log.info(f"The {done + left} steps will take about {duration(self.elapsed + seconds)} in all{hint}")

    def _training_seconds_left(self) -> float:
        done, left = self.trainer.update, self.trainer.updates_left
        return left * self.seconds_per_update * self.sizes.mean_cost(done, done + left) * OVERHEAD


def duration(seconds: float) -> str:
    for name, size in UNITS:
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {name}"
    return f"{max(seconds, 0):.0f} s"
