"""The training loop: update, validate, save, and keep to the time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from signal import SIGINT

import numpy as np

from darknetpy.data.loader import Loader
from darknetpy.errors import DarknetError, UnreadableError, log
from darknetpy.training.batches import InputSizes
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.interrupts import Interrupted, Interrupts
from darknetpy.training.optim.schedule import continued, learning_rate, stretched
from darknetpy.training.run.checkpoint import Checkpoints, ResumableError
from darknetpy.training.run.folder import RunFolder
from darknetpy.training.time_budget import Clock, duration
from darknetpy.training.trainer import DivergenceError, MiniBatch
from darknetpy.training.validation import Validator

VALIDATION_SHARE = 0.05
MAX_VALIDATIONS = 100
OVERHEAD = 1.05  # time per update, with its share of validating and saving
UPDATE_IN_FORWARD_PASSES = 3
SECONDS_TO_EXIT = 1.0
SECONDS_BEFORE_FORECAST = 2.0
SECONDS_BETWEEN_REVIEWS = 0.025  # a small net makes thousands of updates a second, and each must stay cheap
LONG_RUN_SECONDS = 3600
UPDATES_IN_SHOWN_LOSS = 20
DRAWS_BETWEEN_PASSES = 0x9E3779B97F4A7C15F39CC0605CEDC835  # the golden share of PCG64's period, as in its `jumped`


@dataclass(frozen=True)
class Progress:
    update: int
    updates: int
    loss: float
    images_per_second: float
    seconds_left: float


class Loop:
    def __init__(
        self,
        folder: RunFolder,
        checkpoints: Checkpoints,
        loader: Loader,
        sizes: InputSizes,
        validator: Validator,
        clock: Clock,
        ranks: Ranks,
    ) -> None:
        self.folder, self.checkpoints, self.loader, self.sizes = folder, checkpoints, loader, sizes
        self.validator, self.clock, self.ranks = validator, clock, ranks
        self.trainer, self.record, self.history = checkpoints.trainer, checkpoints.record, checkpoints.history
        self._recipe = replace(self.trainer.options, **self.record.recipe)
        self._interrupts = Interrupts(ranks)
        self._passes = ranks.share(self.trainer.options.passes_per_update)
        self._first_update = self.trainer.update
        self._validated_update = max(self.history.scores, default=self.trainer.update - len(self.history))
        self._has_forecast = bool(self.record.minutes)
        self._review_at = 0.0
        model = self.trainer.net.model
        self._draws = model.is_detector or model.trace(model.options.mini_batch, training=True).graph.is_random
        self._bits = np.random.PCG64(self.record.seed)
        self._first_bits = self._bits.state
        self.trainer.rng = np.random.Generator(self._bits)

    def run(self, report: Callable[[Progress], object]) -> None:
        trainer, update = self.trainer, self.trainer.update
        with self._interrupts.held():
            try:
                if self._validated_update < update < trainer.options.max_batches and self._ends_epoch(update):
                    self._validate_and_save()  # Ctrl-C cut this one short
                while update < trainer.options.max_batches and not self.record.finished:
                    update += 1
                    self._update(update)
                    is_due = self.ranks.broadcast(time.monotonic() >= self._review_at)
                    is_review = is_due or update == trainer.options.max_batches
                    if is_review:
                        self._review(report)
                    if update < trainer.options.max_batches:
                        self._between_updates(update, is_review)
                if not self.record.finished:
                    self._finish()
                self._interrupts.check()  # a program that was told to end must not go on to its next run
            except KeyboardInterrupt:
                self._save_stopped(self.validator.recalibrate_batch_norm)
                raise Interrupted(self.folder.path, trainer.update, self._interrupts.received or SIGINT) from None
            except (DivergenceError, ResumableError):
                raise
            except Exception as error:
                if self.ranks.is_root and trainer.update > self._first_update:
                    self._save_stopped(self.validator.recalibrate_locally)  # the other ranks may be gone
                    if isinstance(error, DarknetError):
                        remedy = "To go on, resume"
                        if isinstance(error, UnreadableError):
                            remedy = (
                                "A run resumes only on unchanged data. Put the file back, or delete the "
                                f"data_checksum line of {self.folder.record} to go on without it; then resume"
                            )
                        raise ResumableError(
                            f"{error}\nStep {trainer.update} is saved. {remedy}", self.folder.path
                        ) from None
                    error.add_note(f"Step {trainer.update} is saved in {self.folder.path}.")
                raise

    @property
    def _updates_left(self) -> int:
        return self.trainer.options.max_batches - self.trainer.update

    def _update(self, update: int) -> None:
        trainer, began = self.trainer, time.monotonic()
        loss = trainer.learn(self._mini_batches(update))
        self.history.add(update, trainer.net.seen, self.clock.elapsed, learning_rate(trainer.options, update), loss)
        if update > self._first_update + 1:  # the first may have compiled kernels
            self.clock.add_update((time.monotonic() - began) / self.sizes.work(update - 1))
        elif self._updates_left or self.record.minutes:
            self._measure_costs()

    def _mini_batches(self, update: int) -> Iterator[MiniBatch]:
        """The draws of each depend on its place in the run alone, so resuming and ranks change nothing."""
        for number in self._passes:
            if self.ranks.size == 1 or number == self._passes[0]:  # to check, ranks must wait for each other
                self._interrupts.check()
            if self._draws:
                self._bits.state = self._first_bits
                place = update * self.trainer.options.passes_per_update + number
                self._bits.advance(place * DRAWS_BETWEEN_PASSES % 2**128)
            yield next(self.loader)

    def _measure_costs(self) -> None:
        validator, record = self.validator, self.record
        everything = validator.images
        validator.measure_cost()
        self.clock.guess = validator.seconds_per_batch * len(self._passes) * UPDATE_IN_FORWARD_PASSES
        if not record.minutes:
            return
        validator.shrink_to(VALIDATION_SHARE * 60 * record.minutes)
        # A resumed run scores the same images, or its scores could not be compared with the best.
        validator.images = record.validation_images = record.validation_images or validator.images
        if validator.images < everything:
            log.info(f"To keep to the time, validation uses {validator.images} of its {everything} images")
        self._save()

    def _review(self, report: Callable[[Progress], object]) -> None:
        if self.record.minutes:
            self._plan()
        if self.ranks.is_root:
            report(self._progress())
        if not self._has_forecast and self._updates_left:
            done = self.trainer.update - self._first_update
            if self.clock.training >= SECONDS_BEFORE_FORECAST or done >= self._updates_left:
                self._forecast()
        self._review_at = time.monotonic() + SECONDS_BETWEEN_REVIEWS

    def _plan(self) -> None:
        """Fit the schedule to the updates that there is still time for."""
        trainer = self.trainer
        spare = 60 * self.record.minutes - self.clock.elapsed - self._seconds_to_finish - self.clock.slowest
        for _ in range(2):  # with a growing input, the cost of the rest depends on its length
            pace = self.clock.seconds_per_update * self.sizes.mean_work(trainer.update, self.sizes.updates)
            self.sizes.updates = trainer.update + max(int(spare / (OVERHEAD * pace)), 0)
        self.sizes.updates = updates = self.ranks.broadcast(self.sizes.updates)
        wanted = stretched(self._recipe, updates, frozenset(self.record.kept))
        trainer.options = continued(trainer.options, wanted, trainer.update)

    @property
    def _seconds_to_finish(self) -> float:
        """On the safe side."""
        saving = 1.5 * self.checkpoints.cost + min(self.checkpoints.chart_cost, 1.0)
        return 1.3 * (self.validator.cost + saving) + SECONDS_TO_EXIT

    def _progress(self) -> Progress:
        options, pace = self.trainer.options, self.clock.seconds_per_update
        loss = float(self.history.column("loss", last=UPDATES_IN_SHOWN_LOSS).mean())
        update, speed = self.trainer.update, options.images_per_update / pace / self.sizes.work(self.trainer.update)
        left = self._updates_left * pace * self.sizes.mean_work(update, options.max_batches) * OVERHEAD
        return Progress(update, options.max_batches, loss, speed, left + self.validator.cost)

    def _forecast(self) -> None:
        self._has_forecast = True
        update, total = self.trainer.update, self.trainer.options.max_batches
        growth = self.sizes.mean_area(update, total) / self.sizes.mean_area(self._first_update, update)
        growth *= self.sizes.mean_work(update, total)
        seconds = (
            self._updates_left * self.clock.seconds_per_update * growth * OVERHEAD
            + self.validator.cost
            + SECONDS_TO_EXIT
        )
        hint = "; --minutes M fits the whole schedule into M minutes" if seconds > LONG_RUN_SECONDS else ""
        log.info(f"The {total} updates will take about {duration(self.clock.elapsed + seconds)} in all{hint}")

    def _between_updates(self, update: int, is_review: bool) -> None:
        snapshot = self.trainer.options.snapshot
        must_save = update % snapshot == 0 if snapshot else is_review and self.checkpoints.is_overdue
        if self._ends_epoch(update) or (is_review and self.ranks.broadcast(self._has_time_to_validate())):
            self._validate_and_save(must_save)
        elif must_save:
            self._save()

    def _has_time_to_validate(self) -> bool:
        share = (self.validator.cost + self.checkpoints.cost) / VALIDATION_SHARE / self.clock.seconds_per_update
        share /= self.sizes.work(self.trainer.update)
        gap = max(share, self.trainer.options.max_batches / MAX_VALIDATIONS, 1)
        since = self.trainer.update - self._validated_update
        return not self.record.by_epochs and min(since, self._updates_left) >= gap  # the last is always validated

    def _ends_epoch(self, update: int) -> bool:
        if not self.record.by_epochs:
            return False
        images = self.trainer.options.images_per_update
        return update * images % len(self.loader.samples) < images

    def _validate_and_save(self, must_save: bool = False, last: bool = False) -> None:
        """A new best is saved at once, as part of a whole checkpoint."""
        self.checkpoints.check_finite()
        self.validator.recalibrate_batch_norm()
        self.checkpoints.check_finite()
        with self._interrupts.allowed():
            scores = self.validator.scores()
        update = self._validated_update = self.trainer.update
        is_best = self.checkpoints.note_scores(scores)
        epoch = self.trainer.net.seen // len(self.loader.samples)
        when = f"Epoch {epoch}, update {update}" if self.record.by_epochs else f"Update {update}"
        log.info(f"{when}: {self.history.describe(scores)}{', the best so far' * is_best}")
        patience = self.trainer.options.patience
        if not last and 0 < patience <= sum(later > self.record.best_update for later in self.history.scores):
            log.info(f"Stopping early: {patience} validation(s) brought no better score")
            last = True
        self.record.finished = last
        if is_best or must_save or last:
            self._save(last)

    def _save(self, last: bool = False) -> None:
        self.record.seconds = self.clock.elapsed
        if self.ranks.is_root:
            self.checkpoints.save(self.folder, last=last)

    def _finish(self) -> None:
        self.trainer.apply_average()
        self._validate_and_save(last=True)

    def _save_stopped(self, recalibrate_batch_norm: Callable[[], None]) -> None:
        if self.trainer.update > self._validated_update:
            recalibrate_batch_norm()
        self._save(last=True)
