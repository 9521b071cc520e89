"""`detector train` and `classifier train`: our trainer, with Darknet's lines, files and times to score and save."""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from darknetpy.darknet.backup import Backup
from darknetpy.darknet.flags import Flags
from darknetpy.darknet.models import Settings, validation_samples
from darknetpy.darknet.output import make_way, show
from darknetpy.darknet.scores import DetectorReport, accuracy_line, running_accuracies
from darknetpy.darknet.training_setup import open_for_training
from darknetpy.data.cache import readable_samples
from darknetpy.data.datasets.paths import written_path
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.loader import Loader
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError, log
from darknetpy.formats.atomic import WriteError, atomic_write
from darknetpy.network.network import Network
from darknetpy.training.batches import InputSizes, open_loader
from darknetpy.training.distributed.communicator import Ranks, resources_of
from darknetpy.training.interrupts import Interrupts
from darknetpy.training.optim.schedule import learning_rate
from darknetpy.training.recipe.transfer import is_whole_net, load_start
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.trainer import DivergenceError, MiniBatch, Trainer
from darknetpy.training.validation import Validator
from darknetpy.zoo.catalog import NONE
from darknetpy.zoo.pretrained import weights_to_train_from

SEED = 0
MIN_STEPS_BETWEEN_SCORES = 100
CLASSIFIER_EPOCHS_BETWEEN_SCORES = 2
LONG_RUN = 10_000  # steps; from here on, Darknet numbers a weights file every 10,000 steps instead of every 1,000
LOSS_MEMORY, TIME_MEMORY = 0.9, 0.99  # of the moving averages in each step's line
SECONDS_BETWEEN_CHARTS = 30
CHART = "chart.png"


def train(data: Path, cfg: Path, weights: Path | None, is_detector: bool, flags: Flags) -> None:
    resources = resources_of(Ranks(), flags.device(), None)
    model, dataset = open_for_training(data, cfg, is_detector, resources.memory)
    validation = readable_samples(validation_samples(dataset)) if flags.map or flags.topk else []
    settings = Settings(data)
    backup = Backup(Path(written_path(settings.text("backup", "backup"))), cfg.name.partition(".")[0])
    net = Network(model, names=dataset.names, device=resources.device, threads=resources.threads, seed=SEED)
    with backup.owned():
        if weights and backup.holds(weights):
            net.load_weights(weights, partial=True)
        elif weights or model.options.pretrained != NONE:
            load_start(net, weights or weights_to_train_from(model))
        net.seen = 0 if flags.clear or not weights else net.seen - net.seen % model.options.images_per_update
        run = _Run(Trainer(net), backup, settings, validation, flags)
        is_own = net.seen > 0 and backup.holds(weights)
        if run.trainer.updates_left <= 0:
            cause = f"these weights have had {run.trainer.update} steps, and max_batches is {model.options.max_batches}"
            error = DarknetError(f"{cause}; raise max_batches to go on, or give -clear to start from step 0", weights)
            if not (is_own and backup.final.exists()):
                raise error
            log.info(f"The run has finished. {error}")
            return
        if weights and is_own:
            run.resume(weights)
        else:
            backup.start_anew(weights)
        if weights and validation and is_whole_net(model, weights):
            run.score_start()
        run.train(dataset.split("train"), resources.device)


class _Run:
    def __init__(
        self, trainer: Trainer, backup: Backup, settings: Settings, validation: Sequence[Sample], flags: Flags
    ) -> None:
        self.trainer, self.backup, self.validation, self.flags = trainer, backup, validation, flags
        self.net, self.options, self.is_detector = trainer.net, trainer.options, trainer.net.model.is_detector
        is_long = self.is_detector and self.options.max_batches >= LONG_RUN
        self.numbered_every = settings.count("saveweights", LONG_RUN if is_long else 1000)
        self.last_every = settings.count("savelast", 100)
        self.top = min(settings.count("top", 5), self.net.model.classes)
        self.metrics = MetricsLog(self.is_detector)
        self.metrics.titles = [f"mAP@{flags.iou_thresh:g}"] if self.is_detector else ["top-1", f"top-{self.top}"]
        self.latest = self.best = -1.0
        self._interrupts = Interrupts(Ranks())
        self._saved = self._scored = trainer.update
        self._mean_loss = self._mean_seconds = math.nan
        self._drawn_at = -math.inf

    def resume(self, weights: Path) -> None:
        """The best weights are scored again, because the images or the IoU threshold may have changed."""
        self.backup.resume(weights, self.trainer, self.metrics)
        if self.validation and self.backup.best.exists():
            try:
                best = Network(self.net.model, self.backup.best)
            except DarknetError:  # It belongs to another cfg.
                return
            self._set_score_to_beat(self._quiet_score(best), self.backup.best)

    def score_start(self) -> None:
        """Keep the starting weights as the best, until a step beats them."""
        if (score := self._quiet_score(self.net)) > max(self.best, 0):
            self.backup.save(self.trainer, self.backup.best)
            self._set_score_to_beat(score, "the starting weights")

    def _quiet_score(self, net: Network) -> float:
        if self.is_detector:
            return DetectorReport(net, self.validation, self.flags.iou_thresh).mean
        return float(running_accuracies(net, self.validation, self.top)[-1, 0])

    def _set_score_to_beat(self, score: float, owner: object) -> None:
        log.info(f"The score to beat is {score:f}, that of {owner}")
        self.best = math.nextafter(score, math.inf)  # Within a run, as in Darknet, the later one wins a tie.

    def train(self, samples: Sequence[Sample], device: str) -> None:
        trainer, options, sizes = self.trainer, self.options, InputSizes(self.net.model, SEED)
        trainer.seed(SEED)
        trainer.reserve(*sizes.largest())
        show(printable(self.backup.name))
        show(f"Learning Rate: {options.learning_rate:g}, Momentum: {options.momentum:g}, Decay: {options.decay:g}")
        with open_loader(samples, sizes, self.net.seen, Ranks(), device) as loader, self._interrupts.held():
            validator = Validator(self.net, loader, [], Ranks())
            try:
                while trainer.updates_left > 0:
                    self._step(loader)
                    self._score_and_save_if_due(validator, len(loader.samples))
                self._interrupts.check()
            except BaseException as error:
                if trainer.update > self._saved and not isinstance(error, DivergenceError | WriteError):
                    self._settle(validator)
                    self._save_last(is_end=True)
                if not isinstance(error, KeyboardInterrupt):
                    raise
                remedy = f". To go on, give {self.backup.last} as the weights" if len(self.metrics) else ""
                log.info(f"Stopped at step {trainer.update}{remedy}")
                raise click.exceptions.Exit(128 + (self._interrupts.received or signal.SIGINT)) from None

    def _step(self, loader: Loader) -> None:
        trainer, began, waited = self.trainer, time.perf_counter(), 0.0

        def mini_batches() -> Iterator[MiniBatch]:
            nonlocal waited
            for _ in trainer.passes:
                self._interrupts.check()
                asked, batch = time.perf_counter(), next(loader)
                waited += time.perf_counter() - asked
                yield batch

        loss, seconds = trainer.learn(mini_batches()), time.perf_counter() - began
        step, seen, rate = trainer.update, self.net.seen, learning_rate(self.options, trainer.update)
        self.metrics.add(step, seen, seconds + self.metrics.column("seconds", last=1).sum(), rate, loss)
        self._mean_loss = _moving_average(self._mean_loss, loss, LOSS_MEMORY)
        self._mean_seconds = _moving_average(self._mean_seconds, seconds, min(TIME_MEMORY, 1 - 1 / len(self.metrics)))
        hours = trainer.updates_left * self._mean_seconds / 3600
        rest = f"{rate:f} rate, {seconds - waited:f} seconds, {seen} images, {hours:f} hours left"
        show(f"Loaded: {waited:f} seconds")
        if not self.is_detector:
            show(f"{step}, {seen / len(loader.samples):.3f}: {loss:f}, {self._mean_loss:f} avg, {rest}")
            return
        if self.validation:
            show(f"\n (next mAP calculation at {self._next_scoring(len(loader.samples))} iterations) ")
        if self.latest > 0:
            scores = f"{100 * self.latest:.2f} %, best = {100 * self.best:.2f} % "
            show(f" Last accuracy mAP@{self.flags.iou_thresh:.2f} = {scores}")
        show(f" {step}: {loss:f}, {self._mean_loss:f} avg loss, {rest}")

    def _next_scoring(self, images: int) -> int:
        epochs = self.flags.map_epochs if self.is_detector else CLASSIFIER_EPOCHS_BETWEEN_SCORES
        gap = max(epochs * images // self.options.images_per_update, MIN_STEPS_BETWEEN_SCORES)
        return max(self._scored + gap, self.options.burn_in)

    def _score_and_save_if_due(self, validator: Validator, images: int) -> None:
        step, is_end = self.trainer.update, not self.trainer.updates_left
        is_scored = bool(self.validation) and (is_end or step >= self._next_scoring(images))
        is_numbered = step % self.numbered_every == 0
        if not (is_end or is_scored or is_numbered or step % self.last_every == 0):
            return
        if is_end:
            self.trainer.apply_average()
        self._settle(validator)
        if is_numbered:
            self.backup.save(self.trainer, self.backup.weights(step))
        if is_end:
            self.backup.save(self.trainer, self.backup.final)
        if is_scored:
            with self._interrupts.allowed():
                self._score()
            if self.latest >= self.best:
                self.best = self.latest
                show("New best mAP!" if self.is_detector else "New best accuracy!")
                self.backup.save(self.trainer, self.backup.best)
        self._save_last(is_end)

    def _settle(self, validator: Validator) -> None:
        """Make the weights fit to be used: finite, and with batch statistics that do not lag behind them."""
        validator.recalibrate_batch_norm()
        if not self.net.store.is_finite():
            raise self.trainer.divergence("the weights are", self.trainer.update)

    def _score(self) -> None:
        if self.is_detector:
            show("\n calculation mAP (mean average precision)...")
            report = DetectorReport(self.net, self.validation, self.flags.iou_thresh)
            report.show(self.flags.thresh)
            show(f"\n mean_average_precision (mAP@{self.flags.iou_thresh:.2f}) = {report.mean:f} ")
            scores = [report.mean, math.nan]
        else:
            accuracies = running_accuracies(self.net, self.validation, self.top)[-1]
            show(accuracy_line(len(self.validation) - 1, self.top, accuracies))
            show(f" accuracy top{self.top} = {accuracies[1]:f} ")
            scores = accuracies.tolist()
        self._scored, self.latest = self.trainer.update, scores[0]
        self.metrics.scores[self._scored] = scores

    def _save_last(self, is_end: bool) -> None:
        from darknetpy.training.run.charts import draw_chart  # imported late, because matplotlib is slow to load

        self.backup.save_last(self.trainer, self.metrics)
        self._saved = self.trainer.update
        if is_end or time.perf_counter() - self._drawn_at >= SECONDS_BETWEEN_CHARTS:
            try:
                draw_chart(chart := make_way(self.backup.folder / CHART), self.metrics, [self.best] * (self.best >= 0))
                for name in (CHART, f"chart_{self.backup.name}.png"):  # Darknet draws these in the working folder.
                    with atomic_write(make_way(Path(name))) as file:
                        file.write(chart.read_bytes())
            except Exception as error:  # A failed chart must not end the run.
                log.warning(f"cannot draw {CHART}, so the run goes on without it: {error}")
            self._drawn_at = time.perf_counter()


def _moving_average(mean: float, value: float, memory: float) -> float:
    return value if math.isnan(mean) else memory * mean + (1 - memory) * value
