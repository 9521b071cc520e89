"""The folder that a run writes to: the paths of its files, its creation and its lock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, product
from pathlib import Path

import filelock

from darknetpy.errors import DarknetError
from darknetpy.formats import run_files
from darknetpy.formats.atomic import COMMITTED, WriteError, atomic_commit, atomic_folder, atomic_write, recover
from darknetpy.layers.heads.hierarchy import find_file
from darknetpy.network.model import Model

DEFAULT_PARENT = Path("weights")
LOCK_FILE = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a run folder. The operating system frees the lock even if this one is killed."""
    lock = filelock.FileLock(folder / LOCK_FILE, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise DarknetError(
            "another process is training in this folder; wait for it to end, or stop it", folder
        ) from None
    except OSError as error:
        raise DarknetError(f"cannot lock the run folder: {error.strerror}; use a writable folder", folder) from None
    try:
        yield
    finally:
        # On Unix, filelock leaves the file behind. Removing it while locked is safe: filelock rejects an unlinked file.
        with suppress(OSError):
            (folder / LOCK_FILE).unlink()
        lock.release()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cfg = path / run_files.CFG_FILE
        self.names = path / run_files.NAMES_FILE
        self.best = path / run_files.BEST_WEIGHTS
        self.last = path / run_files.LAST_WEIGHTS
        self.solver = path / run_files.SOLVER_FILE
        self.record = path / run_files.RECORD_FILE
        self.splits = path / run_files.SPLITS_FILE
        self.metrics = path / run_files.METRICS_FILE
        self.chart = path / run_files.CHART_FILE
        self.caffe_states = {"binaryproto": path / "last.solverstate", "hdf5": path / "last.solverstate.h5"}

    @property
    def files(self) -> list[Path]:
        always = self.record, self.cfg, self.names, self.best, self.last, self.solver, self.metrics, self.chart
        return [*always, self.splits, *self.caffe_states.values()]

    @property
    def holds_run(self) -> bool:
        return os.path.lexists(self.record) or os.path.lexists(self.path / COMMITTED / self.record.name)

    def check_unused(self) -> None:
        """Refuse a folder that is already in use, before the slow work of starting a run."""
        if self.holds_run:
            with locked(self.path):  # if the run is still training, this raises a more specific error
                pass
        self.check_no_files()

    def check_no_files(self) -> None:
        taken = ["a run"] if self.holds_run else [file.name for file in self.files if os.path.lexists(file)]
        if taken:
            remedy = "choose a new --out, or go on with --resume" if self.holds_run else "choose a new --out"
            raise DarknetError(
                f"the folder already holds {taken[0]}, and a run never overwrites another; {remedy}", self.path
            )

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Lock the folder, and finish or remove whatever a killed process left half done."""
        with locked(self.path):
            recover(self.path)
            yield

    def copy_class_files(self, model: Model, staged: Path) -> None:
        """Copy the cfg's `tree` and `map` files, because the run's own cfg looks for them beside itself."""
        for source, key in product(model.tracer.sources, ("tree", "map")):
            original = find_file(source, key, name) if (name := source.section.get(key)) else None
            if original and not (self.path / original.name).exists():
                with atomic_write(staged / original.name) as file:
                    file.write(original.read_bytes())

    def restart_hint(self, weights: Path) -> str:
        return f"start a new run from {self.cfg}" + (f" with --weights {weights}" if weights.exists() else "")


Fill = Callable[[RunFolder, RunFolder], None]  # fill(folder, staged) writes a run's first files into `staged`


@contextmanager
def new_run(out: Path | None, cfg_name: str, fill: Fill, is_empty: Callable[[], bool]) -> Iterator[RunFolder]:
    """Create and lock the run folder: `out`, or else the first free one of weights/NAME, weights/NAME-2 and so on.

    A new folder appears with its first files in it, so that it can be resumed from the moment that it exists.
    If the run fails while `is_empty()` is true, those files are removed, so that the same command can be tried again.
    """
    written: list[str] = []

    def filling(folder: RunFolder, staged: Path) -> None:
        fill(folder, RunFolder(staged))
        written[:] = [file.name for file in staged.iterdir()]

    is_new = out is None or not out.is_dir()
    folder = RunFolder(out) if out and not is_new else _create(out, cfg_name, filling)
    try:
        with folder.owned():
            if not is_new:
                folder.check_no_files()
                with atomic_commit(folder.path) as staged:
                    filling(folder, staged)
            try:
                yield folder
            except (Exception, KeyboardInterrupt):
                for name in written if is_empty() else ():
                    (folder.path / name).unlink(missing_ok=True)
                raise
    finally:
        if is_new:
            with suppress(OSError):
                folder.path.rmdir()


def _create(out: Path | None, cfg_name: str, fill: Callable[[RunFolder, Path], None]) -> RunFolder:
    numbered = (DEFAULT_PARENT / (cfg_name if n == 1 else f"{cfg_name}-{n}") for n in count(1))
    path = out or next(path for path in numbered if not os.path.lexists(path))
    folder = RunFolder(path)
    try:
        with atomic_folder(path) as staged:
            fill(folder, staged)
    except WriteError as error:
        if folder.holds_run:  # another process took the name meanwhile
            if out is None:
                return _create(out, cfg_name, fill)
            folder.check_unused()
        raise DarknetError(f"cannot create the run folder: {error.reason}; choose another --out", path) from None
    return folder
