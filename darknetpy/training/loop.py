"""The training loop: update, validate, save, and keep to the time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from darknetpy.data.loader import Loader
from darknetpy.errors import log
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, duration
from darknetpy.training.feeding import InputSizes
from darknetpy.training.history import Row
from darknetpy.training.interrupts import Interrupts
from darknetpy.training.schedule import continued, learning_rate, stretched
from darknetpy.training.trainer import MiniBatch
from darknetpy.training.validation import Validator

VALIDATION_SHARE = 0.05
MOST_VALIDATIONS = 100
OVERHEAD = 1.05  # time per update, with its share of validating and saving
UPDATE_IN_FORWARD_PASSES = 3
SECONDS_TO_EXIT = 1.0
SECONDS_BEFORE_FORECAST = 2.0
LONG_RUN_SECONDS = 3600
UPDATES_IN_SHOWN_LOSS = 20


@dataclass(frozen=True)
class Progress:
    update: int
    updates: int
    loss: float
    images_per_second: float
    seconds_left: float


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the run was saved."""

    def __init__(self, folder: Path, update: int) -> None:
        super().__init__(f"stopped at step {update} and saved in {folder}")
        self.folder, self.update = folder, update


class Loop:
    def __init__(
        self, checkpoints: Checkpoints, loader: Loader, sizes: InputSizes, validator: Validator, clock: Clock
    ) -> None:
        self.checkpoints, self.loader, self.sizes = checkpoints, loader, sizes
        self.validator, self.clock = validator, clock
        self.trainer, self.record, self.history = checkpoints.trainer, checkpoints.record, checkpoints.history
        self._recipe = replace(self.trainer.options, **self.record.recipe)
        self._interrupts = Interrupts()
        self._first_update = self._validated_update = self.trainer.update
        self._has_forecast = bool(self.record.minutes)

    def run(self, report: Callable[[Progress], object]) -> None:
        with self._interrupts.held():
            try:
                while self._updates_left > 0:
                    self._update()
                    self._plan()
                    report(self._progress())
                    self._between_updates()
                self._finish()
            except KeyboardInterrupt:
                self._save_interrupted()
                raise Interrupted(self.checkpoints.folder.path, self.trainer.update) from None

    @property
    def _updates_left(self) -> int:
        return self.trainer.options.max_batches - self.trainer.update

    def _update(self) -> None:
        trainer, began = self.trainer, time.monotonic()
        trainer.rng = np.random.default_rng([self.record.seed, trainer.update])  # the same in a resumed run
        loss = trainer.learn(self._mini_batches())
        rate = learning_rate(trainer.options, trainer.update)
        self.history.rows.append(Row(trainer.update, trainer.net.seen, self.clock.elapsed, rate, loss))
        if trainer.update > self._first_update + 1:  # the first may have compiled kernels
            self.clock.add_update(time.monotonic() - began)
        elif self._updates_left or self.record.minutes:
            self._measure_costs()

    def _mini_batches(self) -> Iterator[MiniBatch]:
        for _ in range(self.trainer.options.passes_per_update):
            self._interrupts.check()
            yield next(self.loader)

    def _measure_costs(self) -> None:
        validator, record = self.validator, self.record
        everything = validator.images
        validator.rehearse()
        self.clock.guess = (
            validator.seconds_per_batch * self.trainer.options.passes_per_update * UPDATE_IN_FORWARD_PASSES
        )
        if not record.minutes:
            return
        validator.shrink_to(VALIDATION_SHARE * 60 * record.minutes)
        # A resumed run scores the same images, or its scores could not be compared with the best.
        validator.images = record.validation_images = record.validation_images or validator.images
        if validator.images < everything:
            log.info(f"To keep to the time, validation uses {validator.images} of its {everything} images")
        self._save()

    def _plan(self) -> None:
        """With a time limit, fit the schedule to the updates that there is still time for."""
        if not self.record.minutes:
            return
        trainer = self.trainer
        spare = 60 * self.record.minutes - self.clock.elapsed - self._seconds_to_finish - self.clock.slowest
        updates = trainer.update + max(int(spare / (OVERHEAD * self.clock.pace)), 0)
        wanted = stretched(self._recipe, updates, frozenset(self.record.kept))
        trainer.options = continued(trainer.options, wanted, trainer.update)
        self.sizes.updates = updates

    @property
    def _seconds_to_finish(self) -> float:
        """On the safe side."""
        saving = 1.5 * self.checkpoints.cost + min(self.checkpoints.chart_cost, 1.0)
        return 1.3 * (self.validator.cost + saving) + SECONDS_TO_EXIT

    def _progress(self) -> Progress:
        options, pace = self.trainer.options, self.clock.pace
        loss = fmean(row.loss for row in self.history.rows[-UPDATES_IN_SHOWN_LOSS:])
        left = self._updates_left * pace * OVERHEAD + self.validator.cost
        return Progress(self.trainer.update, options.max_batches, loss, options.images_per_update / pace, left)

    def _between_updates(self) -> None:
        if not self._updates_left:
            return
        done = self.trainer.update - self._first_update
        if not self._has_forecast and (self.clock.training >= SECONDS_BEFORE_FORECAST or done >= self._updates_left):
            self._forecast()
        if self._validation_is_due():
            self._validate()
        if self.checkpoints.is_due:
            self._save()

    def _forecast(self) -> None:
        self._has_forecast = True
        update, total = self.trainer.update, self.trainer.options.max_batches
        growth = self.sizes.mean_area(update, total) / self.sizes.mean_area(self._first_update, update)
        seconds = self._updates_left * self.clock.pace * growth * OVERHEAD + self.validator.cost + SECONDS_TO_EXIT
        hint = "; --minutes M fits the whole schedule into M minutes" if seconds > LONG_RUN_SECONDS else ""
        log.info(f"The {total} updates will take about {duration(self.clock.elapsed + seconds)} in all{hint}")

    def _validation_is_due(self) -> bool:
        if self.record.by_epochs:
            return self._epochs_after(self.trainer.update) > self._epochs_after(self.trainer.update - 1)
        since, pace = self.trainer.update - self._validated_update, self.clock.pace
        gap = max(self.validator.cost / VALIDATION_SHARE / pace, self.trainer.options.max_batches / MOST_VALIDATIONS, 1)
        return min(since, self._updates_left) >= gap  # the last update is always validated

    def _epochs_after(self, updates: int) -> int:
        return updates * self.trainer.options.images_per_update // len(self.loader.samples)

    def _validate(self) -> None:
        self.checkpoints.check_finite()
        self.validator.estimate_statistics()
        self.checkpoints.check_finite()
        with self._interrupts.allowed():
            scores = self.validator.scores()
        if self.history.rows:
            self.history.score_last(scores)
        self._validated_update = self.trainer.update
        is_best = self.checkpoints.keep_if_best(scores)
        update = self.trainer.update
        when = f"Epoch {self._epochs_after(update)}, update {update}" if self.record.by_epochs else f"Update {update}"
        log.info(f"{when}: {self.history.describe(scores)}{', the best so far' * is_best}")

    def _save(self, last: bool = False) -> None:
        self.record.seconds = self.clock.elapsed
        self.checkpoints.save(last=last)

    def _finish(self) -> None:
        self.trainer.apply_average()
        self._validate()
        self.record.finished = True
        self._save(last=True)

    def _save_interrupted(self) -> None:
        if self.trainer.update > self._validated_update:
            self.validator.estimate_statistics()
        self._save(last=True)
