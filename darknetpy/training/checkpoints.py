"""Saving a run: its latest weights and solver state, its best weights, its metrics and its chart."""

import math
import time

from darknetpy.training.history import History
from darknetpy.training.run_folder import RunFolder, RunRecord
from darknetpy.training.schedule import write_schedule
from darknetpy.training.solver_state import save_solver
from darknetpy.training.trainer import Trainer

SECONDS_BETWEEN = 60
SECONDS_BETWEEN_CHARTS = 30


class Checkpoints:
    def __init__(self, folder: RunFolder, trainer: Trainer, record: RunRecord, history: History) -> None:
        self.folder = folder
        self.trainer = trainer
        self.record = record
        self.history = history
        self.cost = 0.0  # seconds that the last checkpoint took
        self.chart_cost = 0.0
        self._saved_at = time.monotonic()
        self._drawn_at = -math.inf

    @property
    def is_due(self) -> bool:
        if snapshot := self.trainer.options.snapshot:
            return self.trainer.update % snapshot == 0
        return time.monotonic() - self._saved_at >= max(SECONDS_BETWEEN, 20 * self.cost)

    def check_finite(self) -> None:
        if not self.trainer.net.store.is_finite():
            raise self.trainer.divergence("the weights are")

    def save(self, *, last: bool) -> None:
        self.check_finite()
        began, net = time.monotonic(), self.trainer.net
        net.save(self.folder.last)
        save_solver(self.folder, self.trainer)
        if not self.record.best_scores:  # so that the folder can be loaded before its first validation
            net.save(self.folder.best)
        cfg = net.model.cfg.copy()
        write_schedule(cfg, net.model.options, self.trainer.options)
        self.folder.write_cfg(cfg)
        self.history.write()
        self.folder.write_record(self.record)
        self._saved_at = time.monotonic()
        self.cost = self._saved_at - began
        if last or self._saved_at - self._drawn_at >= SECONDS_BETWEEN_CHARTS:
            self._draw()

    def keep_if_best(self, scores: list[float]) -> bool:
        """The second score breaks a tie in the first."""
        if scores <= self.record.best_scores:
            return False
        self.record.best_scores, self.record.best_update = scores, self.trainer.update
        self.folder.write_record(self.record)  # first, so that no crash lets worse weights replace better ones
        self.trainer.net.save(self.folder.best)
        return True

    def _draw(self) -> None:
        from darknetpy.training.chart import draw_chart  # matplotlib is slow to import, and bad input need not wait

        began = time.monotonic()
        draw_chart(self.folder.chart, self.history)
        self._drawn_at = time.monotonic()
        self.chart_cost = self._drawn_at - began
