"""Writing files so that a crash leaves either the old state or the new one.

Everything is first written under a temporary name on the same file system, and then renamed into place:

- `atomic_write` replaces one file.
- `atomic_folder` creates a folder with its files already in it.
- `atomic_commit` replaces several files of a folder together. They are written into `.saving/`. Renaming that to
  `.saved/` commits them, and they are then moved into place. After a crash, `recover` discards a `.saving/` and
  finishes moving a `.saved/`.
"""

import errno
import glob
import io
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from darknetpy.errors import DarknetError, warn
from darknetpy.formats.run_files import CHART_FILE, METRICS_FILE

STAGED, COMMITTED = ".saving", ".saved"
STARTING = ".starting-"
TAIL = ".tail-at-"
DISPENSABLE = (CHART_FILE, METRICS_FILE)  # No result depends on these.
SECONDS_TO_WAIT = 30 if sys.platform == "win32" else 0

Place = Callable[[Path], Path]  # chooses a file's name at the last moment, given the name that was wanted


class WriteError(DarknetError):
    def __init__(self, path: Path, reason: str | None) -> None:
        super().__init__(f"cannot write: {reason}; free some space or choose another place", path)
        self.file, self.reason = path, reason


class _WatchedFile(io.FileIO):
    """A file that remembers a failed write, because a library such as PyAV may swallow or replace the error."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failure else super().write(data)  # so that a library's clean-up goes through
        except OSError as error:
            self.failure = error
            raise

    def fileno(self) -> int:
        """Hide the descriptor, or Pillow would write to it directly and mistake a short write for a full one."""
        raise io.UnsupportedOperation

    def sync(self) -> None:
        os.fsync(super().fileno())


def partial_path(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.partial")  # `path`'s own name may be too long to extend


@contextmanager
def atomic_write(path: Path, place: Place | None = None) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete. A failure to write raises WriteError."""
    partial = partial_path(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        raw = _WatchedFile(partial, "x")
        try:
            with io.BufferedWriter(raw) as file:
                try:
                    yield file
                finally:
                    if raw.failure:
                        raise raw.failure
                file.flush()
                raw.sync()
            when_free(partial.replace, place(path) if place else path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path, staged_name: str = "") -> Iterator[Path]:
    """Yield an empty folder beside `path`, and rename it to `path` once it is filled."""
    with (
        writing(path),
        staging_folder(path.parent / (staged_name or f".{path.name}{STARTING}{os.getpid()}")) as staged,
    ):
        yield staged
        _sync_folder(staged)
        when_free(staged.rename, path)
        _sync_folder(path.parent)


@contextmanager
def atomic_commit(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files then replace those of `folder` together. The caller holds `folder`'s lock."""
    with atomic_folder(folder / COMMITTED, STAGED) as staged:
        yield staged
    move_files(folder / COMMITTED, folder)


def recover(folder: Path) -> None:
    """Finish or discard what a killed process left half written. This is safe to repeat after another crash."""
    real = folder.resolve()
    for staged in (folder / STAGED, *real.parent.glob(f".{glob.escape(real.name)}{STARTING}*")):
        shutil.rmtree(staged, ignore_errors=True)
    if (folder / COMMITTED).is_dir():
        move_files(folder / COMMITTED, folder)


@contextmanager
def staging_folder(staged: Path) -> Iterator[Path]:
    """Create the temporary folder `staged`, and remove whatever is left of it afterwards."""
    shutil.rmtree(staged, ignore_errors=True)  # a killed process may have had our process id, as in a container
    try:
        with writing(staged.parent):
            staged.mkdir(parents=True)
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def tail_of(staged_file: Path, offset: int) -> Path:
    """Return where to stage bytes that replace a file from `offset` on, so that a long log need not be rewritten."""
    return staged_file.with_name(f"{staged_file.name}{TAIL}{offset}")


def move_files(staged: Path, folder: Path) -> None:
    """Move every file of `staged` into `folder`, and remove `staged`."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Tails go first. Only they need disk space, so if the disk is full, the old files are still consistent.
        for file in sorted(staged.iterdir(), key=lambda file: (TAIL not in file.name, file.name)):
            name, _, offset = file.name.partition(TAIL)
            with writing(folder / name):
                if name in DISPENSABLE:
                    _move_or_drop(file, folder / name, offset)
                else:
                    when_free(file.replace, folder / name)
        _sync_folder(folder)
        staged.rmdir()


def when_free(move: Callable[[Path], object], target: Path) -> None:
    """Call `move(target)`. Windows refuses while another program has either file open, as a virus scanner does."""
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while True:
        try:
            move(target)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.1)


def _move_or_drop(staged: Path, target: Path, offset: str) -> None:
    """A viewer or a spreadsheet may hold the file for hours. The next save then writes all that it missed."""
    try:
        if offset:
            _write_tail(target, int(offset), staged.read_bytes())
        else:
            staged.replace(target)
    except PermissionError:
        warn("this file cannot be updated, so the run goes on without it; close the program that has it open", target)
    staged.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folders = path.parents if isinstance(error, FileExistsError | NotADirectoryError) else ()
        in_the_way = next(filter(Path.is_file, folders), None)
        reason = f"{in_the_way} is a file, not a folder" if in_the_way else error.strerror or str(error)
        raise WriteError(path, reason) from None


def _write_tail(path: Path, offset: int, tail: bytes) -> None:
    if not path.exists() or path.stat().st_size < offset:  # the user has removed or shortened the file
        return
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(tail)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    """Make renames survive a power cut. Windows and some network file systems cannot sync a folder."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        finally:
            os.close(descriptor)
