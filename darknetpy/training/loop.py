"""The training loop: load a batch, make a step, log it, validate and save."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGINT

from darknetpy import clock
from darknetpy.data.loader import Loader
from darknetpy.errors import DarknetError, UnreadableError, log
from darknetpy.training.interrupts import Interrupted, Interrupts
from darknetpy.training.optim.schedule import learning_rate
from darknetpy.training.run.checkpoint import Checkpoints, ResumableError
from darknetpy.training.run.folder import RunFolder
from darknetpy.training.time_budget import Progress, TimeBudget
from darknetpy.training.trainer import DivergenceError, MiniBatch
from darknetpy.training.validation import Validator

SECONDS_BETWEEN_REPORTS = 0.025  # a small net makes thousands of steps a second, so not every step can report


class Loop:
    def __init__(
        self, folder: RunFolder, checkpoints: Checkpoints, loader: Loader, validator: Validator, budget: TimeBudget
    ) -> None:
        self.folder, self.checkpoints, self.loader = folder, checkpoints, loader
        self.validator, self.budget, self.ranks = validator, budget, validator.ranks
        self.trainer, self.record, self.metrics = checkpoints.trainer, checkpoints.record, checkpoints.metrics
        self._interrupts = Interrupts(self.ranks)
        self._last_validated = max(self.metrics.scores, default=self.trainer.update - len(self.metrics))
        self._next_report = clock.now()

    def run(self, report: Callable[[Progress], object]) -> None:
        trainer = self.trainer
        with self._interrupts.held(), self._saving_if_stopped():
            if self.record.parent and not (self.record.best_scores or len(self.metrics)):
                self._score_start()
            if self._last_validated < trainer.update and trainer.updates_left > 0 and self._ends_epoch():
                self._validate_and_save()  # the run was interrupted before this epoch's validation had finished
            while trainer.updates_left > 0 and not self.record.finished:
                self._step()
                is_report_due = self.ranks.broadcast(clock.now() >= self._next_report)
                if is_report_due or not trainer.updates_left:
                    self._plan_and_report(report)
                if trainer.updates_left:
                    self._validate_or_save_if_due(check_clock=is_report_due)
            if not self.record.finished:
                self._finish()
            self._interrupts.check()  # a program that was told to end must not go on to its next run

    def _score_start(self) -> None:
        """Make the starting weights the best so far, exactly as they were given."""
        record, checkpoints = self.record, self.checkpoints
        with self._interrupts.allowed():
            self.budget.measure_costs()
            record.start_scores = self.validator.scores()
        record.best_scores, record.best_update = record.start_scores, self.trainer.update
        log.info(f"The starting weights: {self.metrics.describe(record.start_scores)}")
        checkpoints.thresh = self.validator.thresh
        self._save()
        checkpoints.has_tried = False  # Nothing has been learned yet, so a failed run can still be removed.

    def _step(self) -> None:
        trainer, began = self.trainer, clock.now()
        loss = trainer.learn(self._mini_batches())
        update = trainer.update
        self.metrics.add(update, trainer.net.seen, self.budget.elapsed, learning_rate(trainer.options, update), loss)
        if update > self.budget.first_update + 1:  # the first step is not timed, because it may compile kernels
            self.budget.add_update(clock.now() - began)
        elif trainer.updates_left or self.record.minutes:
            self.budget.measure_costs()
            if self.record.minutes:
                self._save()  # the plan needs to know how long saving takes

    def _mini_batches(self) -> Iterator[MiniBatch]:
        for number in self.trainer.passes:
            if self.ranks.size == 1 or number == self.trainer.passes[0]:  # a check makes the ranks wait for each other
                self._interrupts.check()
            yield next(self.loader)

    def _plan_and_report(self, report: Callable[[Progress], object]) -> None:
        if self.record.minutes:
            self.budget.plan()
        if self.ranks.is_root:
            report(self.budget.progress())
        if not self.record.minutes:
            self.budget.forecast()
        self._next_report = clock.now() + SECONDS_BETWEEN_REPORTS

    def _validate_or_save_if_due(self, check_clock: bool) -> None:
        snapshot = self.trainer.options.snapshot
        must_save = self.trainer.update % snapshot == 0 if snapshot else check_clock and self.checkpoints.is_overdue
        has_time = check_clock and self.ranks.broadcast(self.budget.has_time_to_validate(self._last_validated))
        if has_time or self._ends_epoch():
            self._validate_and_save(must_save)
        elif must_save:
            self._save()

    def _ends_epoch(self) -> bool:
        images = self.trainer.options.images_per_update
        return self.record.by_epochs and self.trainer.update * images % len(self.loader.samples) < images

    def _validate_and_save(self, must_save: bool = False, last: bool = False) -> None:
        """Score the net and decide on early stopping. A new best score always saves a checkpoint."""
        self.checkpoints.check_finite()
        self.validator.recalibrate_batch_norm()
        self.checkpoints.check_finite()
        with self._interrupts.allowed():
            scores = self.validator.scores()
        update = self._last_validated = self.trainer.update
        # The final weights are usually the best, so an earlier score that was merely lucky must not displace them.
        is_best = self.checkpoints.add_scores(scores, self.validator.sampling_noise if last else 0)
        epoch = self.trainer.net.seen // len(self.loader.samples)
        when = f"Epoch {epoch}, step {update}" if self.record.by_epochs else f"Step {update}"
        log.info(f"{when}: {self.metrics.describe(scores)}{', the best so far' if is_best else ''}")
        if is_best:
            self._note_best(last)
        patience = self.trainer.options.patience
        if not last and 0 < patience <= sum(later > self.record.best_update for later in self.metrics.scores):
            log.info(f"Stopping early: the score has not improved in {patience} validation(s)")
            last = True
        self.record.finished = last
        if is_best or must_save or last:
            self._save(last)

    def _note_best(self, last: bool) -> None:
        """Keep the threshold of the best weights. If they are the final ones, first score them on more images."""
        if last and self.validator.final_images > self.validator.images:
            self.record.best_scores = self.validator.final_scores()
            log.info(f"On {self.validator.final_images} images: {self.metrics.describe(self.record.best_scores)}")
        self.checkpoints.thresh = self.validator.thresh

    def _save(self, last: bool = False) -> None:
        self.record.seconds = self.budget.elapsed
        if self.ranks.is_root:
            self.checkpoints.save(self.folder, last=last)

    def _finish(self) -> None:
        self.trainer.apply_average()
        self.validator.prepare_final()
        self._validate_and_save(last=True)

    @contextmanager
    def _saving_if_stopped(self) -> Iterator[None]:
        """Save the run if a signal or an error stops it, unless the weights have diverged or saving itself failed."""
        try:
            yield
        except KeyboardInterrupt:
            self._save_stopped(self.validator.recalibrate_batch_norm)
            raise Interrupted(self.folder.path, self.trainer.update, self._interrupts.received or SIGINT) from None
        except (DivergenceError, ResumableError):
            raise
        except Exception as error:
            if not self.ranks.is_root or self.trainer.update == self.budget.first_update:
                raise
            self._save_stopped(self.validator.recalibrate_locally)  # the other ranks may be gone
            if not isinstance(error, DarknetError):
                error.add_note(f"Step {self.trainer.update} is saved in {self.folder.path}.")
                raise
            remedy = "To go on, resume"
            if isinstance(error, UnreadableError):
                remedy = (
                    "A run resumes only on unchanged data. Put the file back, or delete the "
                    f"data_checksum line of {self.folder.record} to go on without it; then resume"
                )
            message = f"{error.message}\nStep {self.trainer.update} is saved. {remedy}"
            raise ResumableError(message, error.where, self.folder.path) from None

    def _save_stopped(self, recalibrate_batch_norm: Callable[[], None]) -> None:
        if self.trainer.update > self._last_validated:
            recalibrate_batch_norm()
        self._save(last=True)
