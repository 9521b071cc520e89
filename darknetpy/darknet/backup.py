"""The `backup` folder of a .data file: Darknet's weights files, and beside them the state that resuming needs.

NAME_state/ holds the optimizer state, the metrics, and the checksum of the weights that those belong to. New weights
are committed there together with their state, and then moved out as NAME_last.weights.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.atomic import atomic_commit, atomic_write, when_free
from darknetpy.training.run.checkpoint import load_solver, save_solver
from darknetpy.training.run.checksums import file_checksum
from darknetpy.training.run.folder import RunFolder
from darknetpy.training.run.metrics import MetricsLog
from darknetpy.training.trainer import Trainer

CHECKSUM_FILE = "last.sha256"  # of the weights, and then of the optimizer state


class Backup:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.state = RunFolder(folder / f"{name}_state")
        self.last, self.best, self.final = map(self.weights, ("last", "best", "final"))
        self._outdated: list[Path] = []  # an earlier run's files, which stay in place until this run first saves
        self._input: Path | None = None
        self._earlier: Path | None = None
        self._is_best_inherited = False

    def weights(self, suffix: str | int) -> Path:
        return self.folder / f"{self.name}_{suffix}.weights"

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keep other runs of this cfg out, and finish any save that a killed process left half done."""
        self.state.path.mkdir(parents=True, exist_ok=True)
        try:
            with self.state.owned():
                if self.state.last.exists():
                    when_free(self.state.last.replace, self.last)
                yield
        finally:
            with suppress(OSError):
                self.state.path.rmdir()

    def holds(self, weights: Path | None) -> bool:
        """Return whether these weights, or a copy of them, are among this cfg's files."""
        return weights is not None and any(filecmp.cmp(weights, file, shallow=False) for file in self._weights_files())

    def start_anew(self, weights: Path | None) -> None:
        self._input, self._outdated = weights, [*self._weights_files(), *self._state_files()]

    def resume(self, weights: Path, trainer: Trainer, metrics: MetricsLog) -> None:
        """Go on from weights that the folder holds. What was saved after them is outdated, except for the best."""
        files, record, self._input = self._weights_files(), self.state.path / CHECKSUM_FILE, weights
        self._outdated = [file for file, step in files.items() if step > trainer.update or file == self.final]
        self._is_best_inherited = self.best.exists()
        saved = record.read_bytes().split() if record.is_file() else []
        if saved[:1] != _checksums(weights):
            log.info(f"No optimizer state was saved with {weights}, so the optimizer starts anew")
        elif not self.state.solver.is_file() or saved[1:] != _checksums(self.state.solver):
            warn("this file is missing or damaged, so the optimizer starts anew", self.state.solver)
        else:
            try:
                load_solver(self.state, trainer)
            except DarknetError:
                cfg = trainer.net.model.cfg.path
                warn("the batch size or the solver has changed, so the optimizer starts anew", cfg)
            else:
                metrics.read(self.state.metrics, trainer.update)
                return
        self._outdated += [self.last, *self._state_files()]

    def save_last(self, trainer: Trainer, metrics: MetricsLog) -> None:
        self._move_outdated()
        with atomic_commit(self.state.path) as path:
            staged = RunFolder(path)
            trainer.net.save(staged.last)
            save_solver(staged.solver, trainer)
            metrics.stage(self.state.metrics, staged.metrics)
            with atomic_write(path / CHECKSUM_FILE) as file:
                file.write(b"\n".join(_checksums(staged.last, staged.solver)))
        when_free(self.state.last.replace, self.last)
        log.info(f"Saving weights to {self.last}")

    def save(self, trainer: Trainer, path: Path) -> None:
        if path == self.best and self._is_best_inherited:  # It may have been the best on other images.
            self._outdated, self._is_best_inherited = [*self._outdated, self.best], False
        self._move_outdated()
        trainer.net.save(path)
        log.info(f"Saving weights to {path}")

    def _weights_files(self) -> dict[Path, int]:
        """Return this cfg's weights files, each with the step in its name, or else 0."""
        pattern = re.compile(re.escape(self.name) + r"_(?:last|best|final|ema|(\d{1,10}))\.weights")
        found = {file: pattern.fullmatch(file.name) for file in sorted(self.folder.iterdir())}
        return {file: int(name[1] or 0) for file, name in found.items() if name and file.is_file()}

    def _state_files(self) -> list[Path]:
        return list(filter(Path.exists, (self.state.solver, self.state.metrics, self.state.path / CHECKSUM_FILE)))

    def _move_outdated(self) -> None:
        if not (files := list(filter(Path.exists, dict.fromkeys(self._outdated)))):
            return
        names = (self.folder / f"{self.name}_earlier-{number}" for number in count(1))
        self._earlier = self._earlier or next(name for name in names if not os.path.lexists(name))
        for file in files:
            (target := self._earlier / file.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
            if self._input and self._input.exists() and file.samefile(self._input):  # The command may be run again.
                with atomic_write(target) as copy, file.open("rb") as original:
                    shutil.copyfileobj(original, copy)
            else:
                when_free(file.rename, target)
        self._outdated = []
        log.info(f"Kept {len(files)} earlier file(s), which this run would replace, in {self._earlier}")


def _checksums(*files: Path) -> list[bytes]:
    return [file_checksum(file).encode() for file in files]
