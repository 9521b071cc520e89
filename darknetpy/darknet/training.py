"""`detector train` and `classifier train`: our training loop, with a listener for Darknet's lines and files."""

import math
import signal
import time
from collections.abc import Sequence
from pathlib import Path

import click

from darknetpy import clock
from darknetpy.darknet.backup import Backup
from darknetpy.darknet.flags import Flags
from darknetpy.darknet.models import Settings, check_kind, validation_samples
from darknetpy.darknet.output import make_way, show
from darknetpy.darknet.scores import DetectorReport, accuracy_line, running_accuracies
from darknetpy.data.datasets.paths import written_path
from darknetpy.data.datasets.sample import Sample
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError, log
from darknetpy.formats.atomic import WriteError, atomic_write
from darknetpy.network.network import Network
from darknetpy.training.distributed.communicator import Ranks, resources_of
from darknetpy.training.loop import Listener, Loop, Step
from darknetpy.training.recipe.adapt import machine_of
from darknetpy.training.recipe.prepare import prepare
from darknetpy.training.recipe.transfer import is_whole_net, load_start
from darknetpy.training.request import TrainRequest
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.trainer import Trainer

SEED = 0
MIN_STEPS_BETWEEN_SCORES = 100
CLASSIFIER_EPOCHS_BETWEEN_SCORES = 2
LONG_RUN = 10_000  # steps; from here on, Darknet numbers a weights file every 10,000 steps instead of every 1,000
LOSS_MEMORY, TIME_MEMORY = 0.9, 0.99  # of the moving averages in each step's line
SECONDS_BETWEEN_CHARTS = 30
CHART = "chart.png"


def train(data: Path, cfg: Path, weights: Path | None, is_detector: bool, flags: Flags) -> None:
    resources = resources_of(Ranks(), flags.device(), None)
    request, machine = TrainRequest(data, cfg, weights), machine_of(Ranks(), resources)
    prepared = prepare(request, machine, as_written=True, check_cfg=lambda draft: check_kind(draft, is_detector))
    model, dataset = prepared.model, prepared.dataset
    validation = validation_samples(dataset) if flags.map or flags.topk else []
    # The original has no published models, so a bundled cfg's name alone stands for the cfg.
    weights = prepared.start.fetch(model) if weights or not prepared.start.is_implied else None
    settings = Settings(data)
    backup = Backup(Path(written_path(settings.text("backup", "backup"))), cfg.name.partition(".")[0])
    net = Network(model, names=dataset.names, device=resources.device, threads=resources.threads, seed=SEED)
    with backup.owned():
        if weights and backup.holds(weights):
            net.load_weights(weights, partial=True)
        elif weights:
            load_start(net, weights)
        net.seen = (
            0 if flags.clear or not prepared.start.file else net.seen - net.seen % model.options.images_per_update
        )
        run = _BackupKeeper(Trainer(net), backup, settings, validation, flags)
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
        started = clock.now() - run.metrics.column("seconds", last=1).sum()
        Loop(run.trainer, run.metrics, SEED, started, Ranks()).run(dataset, [run], resources.device)


class _BackupKeeper(Listener):
    def __init__(
        self, trainer: Trainer, backup: Backup, settings: Settings, validation: Sequence[Sample], flags: Flags
    ) -> None:
        self.trainer, self.backup, self.validation, self.flags = trainer, backup, validation, flags
        self.net, self.options, self.is_detector = trainer.net, trainer.options, trainer.net.model.is_detector
        is_long = self.is_detector and self.options.max_batches >= LONG_RUN
        self.numbered_every = flags.saveweights or settings.count("saveweights", LONG_RUN if is_long else 1000)
        self.last_every = settings.count("savelast", 100)
        self.top = min(settings.count("top", 5), self.net.model.classes)
        self.metrics = MetricsLog(self.is_detector)
        self.metrics.titles = [f"mAP@{flags.iou_thresh:g}"] if self.is_detector else ["top-1", f"top-{self.top}"]
        self.latest = self.best = -1.0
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

    def on_start(self, loop: Loop) -> None:
        options = self.options
        show(printable(self.backup.name))
        show(f"Learning Rate: {options.learning_rate:g}, Momentum: {options.momentum:g}, Decay: {options.decay:g}")

    def on_step(self, loop: Loop, step: Step) -> None:
        self._show_step(step, len(loop.loader.samples))
        if self.trainer.updates_left:
            self._score_and_save_if_due(loop, is_end=False)

    def on_end(self, loop: Loop) -> None:
        self._score_and_save_if_due(loop, is_end=True)

    def on_stop(self, loop: Loop, error: BaseException) -> None:
        if self.trainer.update > self._saved and not isinstance(error, WriteError):
            loop.settle()
            self._save_last(is_end=True)
        if isinstance(error, KeyboardInterrupt):
            remedy = f". To go on, give {self.backup.last} as the weights" if len(self.metrics) else ""
            log.info(f"Stopped at step {self.trainer.update}{remedy}")
            raise click.exceptions.Exit(128 + (loop.interrupts.received or signal.SIGINT)) from None

    def _show_step(self, made: Step, images: int) -> None:
        trainer, (loss, seconds, waited, _) = self.trainer, made
        step, seen, rate = trainer.update, self.net.seen, self.metrics.column("learning_rate", last=1)[0]
        self._mean_loss = _moving_average(self._mean_loss, loss, LOSS_MEMORY)
        self._mean_seconds = _moving_average(self._mean_seconds, seconds, min(TIME_MEMORY, 1 - 1 / len(self.metrics)))
        hours = trainer.updates_left * self._mean_seconds / 3600
        rest = f"{rate:f} rate, {seconds - waited:f} seconds, {seen} images, {hours:f} hours left"
        show(f"Loaded: {waited:f} seconds")
        if not self.is_detector:
            show(f"{step}, {seen / images:.3f}: {loss:f}, {self._mean_loss:f} avg, {rest}")
            return
        if self.validation:
            show(f"\n (next mAP calculation at {self._next_scoring(images)} iterations) ")
        if self.latest > 0:
            scores = f"{100 * self.latest:.2f} %, best = {100 * self.best:.2f} % "
            show(f" Last accuracy mAP@{self.flags.iou_thresh:.2f} = {scores}")
        show(f" {step}: {loss:f}, {self._mean_loss:f} avg loss, {rest}")

    def _next_scoring(self, images: int) -> int:
        epochs = self.flags.map_epochs if self.is_detector else CLASSIFIER_EPOCHS_BETWEEN_SCORES
        gap = max(epochs * images // self.options.images_per_update, MIN_STEPS_BETWEEN_SCORES)
        return max(self._scored + gap, self.options.burn_in)

    def _score_and_save_if_due(self, loop: Loop, is_end: bool) -> None:
        step, images = self.trainer.update, len(loop.loader.samples)
        is_scored = bool(self.validation) and (is_end or step >= self._next_scoring(images))
        is_numbered = step % self.numbered_every == 0
        if not (is_end or is_scored or is_numbered or step % self.last_every == 0):
            return
        loop.settle()
        if is_numbered:
            self.backup.save(self.trainer, self.backup.weights(step))
        if is_end:
            self.backup.save(self.trainer, self.backup.final)
        if is_scored:
            with loop.interrupts.allowed():
                self._score()
            if self.latest >= self.best:
                self.best = self.latest
                show("New best mAP!" if self.is_detector else "New best accuracy!")
                self.backup.save(self.trainer, self.backup.best)
        self._save_last(is_end)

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
