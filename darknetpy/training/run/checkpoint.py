"""Checkpoints: saving the weights, optimizer state, metrics and chart of a run in one atomic commit."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknetpy import clock
from darknetpy.backends.updates import Arena
from darknetpy.data.datasets.split_record import SplitRecord
from darknetpy.errors import DarknetError, Where, log, warn
from darknetpy.formats.atomic import WriteError, atomic_commit, atomic_write
from darknetpy.formats.names import write_names
from darknetpy.formats.run_record import RunRecord, write_record
from darknetpy.graph.graph import Param
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.caffe_state import save_caffe_state
from darknetpy.training.optim.schedule import write_schedule
from darknetpy.training.run.checksums import file_checksum
from darknetpy.training.run.folder import RunFolder
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.trainer import Trainer

SECONDS_BETWEEN_SAVES = 60
SECONDS_BETWEEN_CHARTS = 30
VERSION = 1


class ResumableError(DarknetError):
    """An outside failure, such as a full disk, stopped the run in `folder`, which can be resumed."""

    def __init__(self, message: str, where: Where | None, folder: Path) -> None:
        super().__init__(message, where)
        self.folder = folder


class Checkpoints:
    def __init__(self, trainer: Trainer, record: RunRecord, metrics: MetricsLog, splits: SplitRecord | None) -> None:
        self.trainer = trainer
        self.record = record
        self.metrics = metrics
        self.splits = splits
        self.thresholds: dict[str, str] = {}  # of best.weights; until they are set, the cfg's own stay
        self.cost = 0.0  # seconds that the last checkpoint took, without its chart
        self.chart_cost = 0.0
        self.has_tried = False  # whether `save` has been called; until then, a failed run is removed
        self._saved_at = clock.now()
        self._drawn_at = -math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether enough time has passed for another checkpoint. This applies if the cfg has no `snapshot`."""
        return clock.now() - self._saved_at >= max(SECONDS_BETWEEN_SAVES, 20 * self.cost)

    def add_scores(self, scores: list[float], margin: float = 0) -> bool:
        """Record the scores and return whether they are the best so far, or within `margin` of it.

        The second score breaks a tie. No margin lets weights win that are worse than the starting ones.
        """
        self.metrics.scores[self.trainer.update] = scores
        record = self.record
        if record.best_scores and record.best_scores == record.start_scores:
            is_best = scores >= record.start_scores  # Weights that have seen this dataset win a tie.
        else:
            floor = record.start_scores if record.best_scores else []
            is_best = [scores[0] + margin, *scores[1:]] > record.best_scores and scores >= floor
        if is_best:
            record.best_scores, record.best_update = scores, self.trainer.update
        return is_best

    def save(self, folder: RunFolder, *, last: bool = False) -> None:
        self.trainer.check_finite()
        self.has_tried, began, drawing = True, clock.now(), 0.0
        record = self.record
        is_best = record.best_update == self.trainer.update
        if record.best_scores and not (is_best or folder.best.exists()):
            warn("the file is missing, so the best score starts anew", folder.best)
            record.best_update = self.trainer.update
            record.best_scores = list(self.metrics.scores.get(record.best_update, ()))
            is_best = True
        try:
            with atomic_commit(folder.path) as path:  # this recreates a folder that was deleted during the run
                staged = RunFolder(path)
                if is_best or not record.best_scores:
                    self.trainer.net.save(staged.best)
                self.stage(folder, staged)
                if last or began - self._drawn_at >= max(SECONDS_BETWEEN_CHARTS, 100 * self.chart_cost):
                    self._draw(staged.chart)
                    drawing = self.chart_cost
        except WriteError as error:
            message = (
                f"cannot save step {self.trainer.update} ({error.file.name}: {error.reason}); "
                "the last checkpoint is intact, so free some space or fix the cause, then resume"
            )
            raise ResumableError(message, folder.path, folder.path) from None
        self._saved_at = clock.now()
        self.cost = self._saved_at - began - drawing

    def stage(self, folder: RunFolder, staged: RunFolder) -> None:
        """Write into `staged` the files that resuming `folder` needs."""
        trainer, net, record = self.trainer, self.trainer.net, self.record
        if net.names and not folder.names.exists():
            write_names(staged.names, net.names)
        if self.splits and not folder.splits.exists():
            self.splits.write(staged.splits)
        net.save(staged.last)
        save_solver(staged.solver, trainer)
        if state := staged.caffe_states.get(trainer.options.snapshot_format):
            save_caffe_state(state, trainer)
        cfg = net.model.cfg.copy()
        write_schedule(cfg, net.model.options, trainer.options)
        for key in (key for key in self.thresholds if key not in record.kept):
            if self.thresholds[key] and "thresh" not in record.kept:
                cfg.sections[0].set(key, self.thresholds[key])
            else:
                cfg.sections[0].remove(key)
        with atomic_write(staged.cfg) as file:
            file.write(cfg.text().encode())
        self.metrics.stage(folder.metrics, staged.metrics)
        record.update = trainer.update
        record.sha256 |= {path.name: file_checksum(path) for path in staged.files if path.exists()}
        record.sha256.pop(staged.metrics.name, None)  # usually only its end is staged, and no result depends on it
        write_record(staged.record, record)

    def _draw(self, path: Path) -> None:
        from darknetpy.training.run.charts import draw_chart  # imported late, because matplotlib is slow to load

        began = clock.now()
        try:
            draw_chart(path, self.metrics, self.record.best_scores)
        except Exception as error:  # a failed chart must not cost the checkpoint
            log.warning(f"cannot draw {path.name}, so the run goes on without it: {error}")
        self._drawn_at = clock.now()
        self.chart_cost = self._drawn_at - began


def save_solver(path: Path, trainer: Trainer) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in _arrays(trainer):  # one at a time; np.savez would need a copy of them all
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_solver(folder: RunFolder, trainer: Trainer) -> None:
    """Restore the optimizer state. The file has passed its checksum, so a mismatch means that the cfg was edited."""
    try:
        with folder.solver.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if int(saved["version"]) != VERSION:
                raise DarknetError("another version of darknetpy wrote this; resume with that one", folder.solver)
            if (int(saved["update"]), str(saved["method"])) != (trainer.update, method_of(trainer.options).name):
                raise ValueError
            trainer.solver_steps, trainer.is_averaging = int(saved["solver_steps"]), bool(saved["is_averaging"])
            for name, arena, param in _saved_params(trainer):
                trainer.net.store.write(param, saved[name].reshape(param.shape), arena)
    except (ValueError, KeyError):
        raise DarknetError(
            f"the layers, solver or batch size no longer match {folder.solver.name}; "
            f"undo the edit, or {folder.restart_hint(folder.last)}",
            folder.cfg,
        ) from None


def _arrays(trainer: Trainer) -> Iterator[tuple[str, np.ndarray]]:
    yield "version", np.array(VERSION)
    yield "method", np.array(method_of(trainer.options).name)
    yield "update", np.array(trainer.update)
    yield "solver_steps", np.array(trainer.solver_steps)
    yield "is_averaging", np.array(trainer.is_averaging)
    for name, arena, param in _saved_params(trainer):
        yield name, trainer.net.store.read(param, arena)


def _saved_params(trainer: Trainer) -> Iterator[tuple[str, Arena, Param]]:
    model = trainer.net.model
    state = trainer.arenas if trainer.solver_steps else []  # before the first step it is all zeros
    for layer, params in zip(model.layers, model.params, strict=True):
        arenas: list[Arena] = [*state, "values"] if layer.dontsave else state  # last.weights omits such a layer
        for arena in arenas:
            for param in params:
                yield f"{arena}/{param.layer}/{param.name}", arena, param
