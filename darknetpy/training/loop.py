"""The one training loop. It makes the steps, and its listeners validate, save, report and watch the clock."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from darknetpy import clock
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.loader import Loader
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.interrupts import Interrupts
from darknetpy.training.optim.schedule import learning_rate
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.trainer import DivergenceError, MiniBatch, Trainer
from darknetpy.training.validation import Validator

SECONDS_BETWEEN_TICKS = 0.025


class Step(NamedTuple):
    loss: float
    seconds: float
    seconds_loading: float  # of those, the time spent waiting for images
    # A small net makes thousands of steps a second, so listeners read the clock only on ticks. All ranks agree on them.
    is_tick: bool


class Listener:
    def on_start(self, loop: "Loop") -> None:
        pass

    def on_step(self, loop: "Loop", step: Step) -> None:
        pass

    def on_end(self, loop: "Loop") -> None:
        """The last step is made, and the net holds the final weights."""

    def on_stop(self, loop: "Loop", error: BaseException) -> None:
        """A signal or an error has stopped the run, and its weights are worth saving. This may raise a better error."""


class Loop:
    loader: Loader
    validator: Validator

    def __init__(self, trainer: Trainer, metrics: MetricsLog, seed: int, started: float, ranks: Ranks) -> None:
        """`started` is the reading of `clock.now` at which the run would have begun, had it never been stopped."""
        self.trainer, self.metrics, self.ranks, self._started = trainer, metrics, ranks, started
        self.sizes, self.interrupts = InputSizes(trainer.net.model, seed), Interrupts(ranks)
        self.first_update = trainer.update  # above 0 in a resumed run
        self.is_over = False  # A listener sets this to end the run early, without `on_end`.
        self._next_tick = clock.now()

    @property
    def elapsed(self) -> float:
        return clock.now() - self._started

    def run(self, dataset: Dataset, listeners: Sequence[Listener], device: str, threads: int | None = None) -> None:
        trainer, net = self.trainer, self.trainer.net
        trainer.seed(self.sizes.seed)
        trainer.reserve(*self.sizes.largest())
        self.loader = open_loader(dataset.split("train"), self.sizes, net.seen, self.ranks, device, threads)
        self.validator = Validator(net, self.loader, dataset.splits.get("valid", ()), self.ranks)
        with self.loader, self.interrupts.held():
            try:
                self._run(listeners)
            except BaseException as error:
                for listener in () if isinstance(error, DivergenceError) else listeners:
                    listener.on_stop(self, error)
                raise

    def settle(self) -> None:
        """Make the weights fit to be used: finite, and with batch statistics that do not lag behind them."""
        self.trainer.check_finite()
        self.validator.recalibrate_batch_norm()
        self.trainer.check_finite()

    def _run(self, listeners: Sequence[Listener]) -> None:
        for listener in listeners:
            listener.on_start(self)
        while self.trainer.updates_left > 0 and not self.is_over:
            step = self._step()
            for listener in listeners:
                listener.on_step(self, step)
        if not self.is_over:
            self.trainer.apply_average()
            for listener in listeners:
                listener.on_end(self)
        self.interrupts.check()  # a program that was told to end must not go on to its next run

    def _step(self) -> Step:
        trainer, began, waited = self.trainer, clock.now(), 0.0

        def mini_batches() -> Iterator[MiniBatch]:
            nonlocal waited
            for number in trainer.passes:
                if self.ranks.size == 1 or number == trainer.passes[0]:  # a check makes the ranks wait for each other
                    self.interrupts.check()
                asked, batch = clock.now(), next(self.loader)
                waited += clock.now() - asked
                yield batch

        loss, now, update = trainer.learn(mini_batches()), clock.now(), trainer.update
        self.metrics.add(update, trainer.net.seen, now - self._started, learning_rate(trainer.options, update), loss)
        if is_tick := self.ranks.broadcast(now >= self._next_tick) or not trainer.updates_left:
            self._next_tick = now + SECONDS_BETWEEN_TICKS
        return Step(loss, now - began, waited, is_tick)
