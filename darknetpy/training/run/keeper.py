"""The listener that validates a run, and keeps its folder up to date."""

from signal import SIGINT

from darknetpy.errors import DarknetError, UnreadableError, log
from darknetpy.training.interrupts import Interrupted
from darknetpy.training.loop import Listener, Loop, Step
from darknetpy.training.run.checkpoint import Checkpoints, ResumableError
from darknetpy.training.run.folder import RunFolder

VALIDATION_SHARE = 0.05  # of the run's time
SUBSET_SHARE = 0.015  # of a time limit, for scoring the images of one validation
MAX_VALIDATIONS = 100
END_MARGIN, SECONDS_TO_EXIT = 1.3, 1.0  # so that a timed run does not overrun


class RunKeeper(Listener):
    def __init__(self, folder: RunFolder, checkpoints: Checkpoints, loop: Loop) -> None:
        self._folder, self._checkpoints, self._loop = folder, checkpoints, loop
        self._trainer, self._record, self._metrics = checkpoints.trainer, checkpoints.record, checkpoints.metrics
        self._last_validated = max(self._metrics.scores, default=self._trainer.update - len(self._metrics))
        self._is_measured, self._seconds_trained = False, 0.0  # since the last validation

    def seconds_to_finish(self) -> float:
        checkpoints = self._checkpoints
        return END_MARGIN * (self._loop.validator.cost + checkpoints.cost + checkpoints.chart_cost) + SECONDS_TO_EXIT

    def on_start(self, loop: Loop) -> None:
        trainer, record, validator = self._trainer, self._record, loop.validator
        validator.images = record.validation_images or validator.images
        length = f"{record.minutes:g} min" if record.minutes else f"{trainer.updates_left} steps"
        log.info(
            f"Training for {length} on {len(loop.loader.samples)} images "
            f"with batch size {trainer.options.images_per_update}; validating on {validator.images}"
        )
        if record.parent and not (record.best_scores or len(self._metrics)):
            self._score_start()
        if self._last_validated < trainer.update and trainer.updates_left > 0 and self._ends_epoch():
            self._validate_and_save()  # the run was interrupted before this epoch's validation had finished

    def on_step(self, loop: Loop, step: Step) -> None:
        trainer, self._seconds_trained = self._trainer, self._seconds_trained + step.seconds
        if trainer.update == loop.first_update + 1 and (trainer.updates_left or self._record.minutes):
            self._measure()
            if self._record.minutes:
                self._save()  # The time limit must leave room for saving.
        if not trainer.updates_left:
            return
        snapshot = trainer.options.snapshot
        must_save = trainer.update % snapshot == 0 if snapshot else step.is_tick and self._checkpoints.is_overdue
        if self._ends_epoch() or (step.is_tick and loop.ranks.broadcast(self._has_time_to_validate())):
            self._validate_and_save(must_save)
        elif must_save:
            self._save()

    def on_end(self, loop: Loop) -> None:
        self._validate_and_save(last=True)

    def on_stop(self, loop: Loop, error: BaseException) -> None:
        update, folder, is_signal = self._trainer.update, self._folder, isinstance(error, KeyboardInterrupt)
        is_worth_saving = isinstance(error, Exception) and loop.ranks.is_root and update > loop.first_update
        if isinstance(error, ResumableError) or not (is_signal or is_worth_saving):
            return
        if update > self._last_validated:  # After an error, the other ranks may be gone.
            (loop.validator.recalibrate_batch_norm if is_signal else loop.validator.recalibrate_locally)()
        self._save(last=True)
        if is_signal:
            raise Interrupted(folder.path, update, loop.interrupts.received or SIGINT) from None
        if not isinstance(error, DarknetError):
            error.add_note(f"Step {update} is saved in {folder.path}.")
            return
        remedy = "To go on, resume"
        if isinstance(error, UnreadableError):
            remedy = (
                "A run resumes only on unchanged data. Put the file back, or delete the "
                f"data_checksum line of {folder.record} to go on without it; then resume"
            )
        raise ResumableError(f"{error.message}\nStep {update} is saved. {remedy}", error.where, folder.path) from None

    def _measure(self) -> None:
        """Time a validation. A timed run then chooses its subset, which it keeps when it is resumed."""
        validator, record, every = self._loop.validator, self._record, self._loop.validator.images
        if not self._is_measured:
            validator.measure_cost()
        if record.minutes and not record.validation_images:
            validator.images = record.validation_images = validator.images_within(SUBSET_SHARE * 60 * record.minutes)
            if validator.images < every:
                log.info(f"To meet the time limit, validation uses {validator.images} of its {every} images")
        self._is_measured = True

    def _score_start(self) -> None:
        """Make the starting weights the best so far, exactly as they were given."""
        record, validator = self._record, self._loop.validator
        with self._loop.interrupts.allowed():
            self._measure()
            record.start_scores = validator.scores()
        record.best_scores, record.best_update = record.start_scores, self._trainer.update
        log.info(f"The starting weights: {self._metrics.describe(record.start_scores)}")
        self._checkpoints.thresholds = validator.thresholds
        self._save()
        self._checkpoints.has_tried = False  # Nothing has been learned yet, so a failed run can still be removed.

    def _has_time_to_validate(self) -> bool:
        """Tell whether the steps since the last validation have earned another, and the final one is not too near."""
        trainer, steps = self._trainer, self._trainer.update - self._last_validated
        is_first = self._record.minutes and not self._metrics.scores  # Without an early score, there is no trend.
        share = 2 * VALIDATION_SHARE if is_first else VALIDATION_SHARE
        is_earned = share * self._seconds_trained >= self._loop.validator.cost + self._checkpoints.cost
        is_spaced = trainer.options.max_batches / MAX_VALIDATIONS <= steps <= 2 * trainer.updates_left
        return is_earned and is_spaced and not self._record.by_epochs

    def _ends_epoch(self) -> bool:
        images = self._trainer.options.images_per_update
        return self._record.by_epochs and self._trainer.update * images % len(self._loop.loader.samples) < images

    def _validate_and_save(self, must_save: bool = False, last: bool = False) -> None:
        """Score the net and decide on early stopping. A new best score always saves a checkpoint."""
        loop, record = self._loop, self._record
        loop.settle()
        with loop.interrupts.allowed():
            scores = loop.validator.scores()
        update = self._last_validated = self._trainer.update
        self._seconds_trained = 0
        # The final weights are usually the best, so an earlier score that was merely lucky must not displace them.
        if is_best := self._checkpoints.add_scores(scores, loop.validator.sampling_noise if last else 0):
            self._checkpoints.thresholds = loop.validator.thresholds
        epoch = self._trainer.net.seen // len(loop.loader.samples)
        when = f"Epoch {epoch}, step {update}" if record.by_epochs else f"Step {update}"
        log.info(f"{when}: {self._metrics.describe(scores)}{', the best so far' if is_best else ''}")
        patience = self._trainer.options.patience
        if not last and 0 < patience <= sum(later > record.best_update for later in self._metrics.scores):
            log.info(f"Stopping early: the score has not improved in {patience} validation(s)")
            last = True
        loop.is_over = record.finished = last
        if is_best or must_save or last:
            self._save(last)

    def _save(self, last: bool = False) -> None:
        self._record.seconds = self._loop.elapsed
        if self._loop.ranks.is_root:
            self._checkpoints.save(self._folder, last=last)
