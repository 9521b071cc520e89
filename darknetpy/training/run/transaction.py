"""Changing several files of a folder as one.

The new files are written into .saving/. Renaming that to .saved/ is the moment at which they count, and they are then
moved into place. After a crash, `recover` drops a .saving/ and finishes a .saved/.
"""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darknetpy.formats.atomic import WriteError

STAGED = ".saving"
COMMITTED = ".saved"
TAIL = ".tail-at-"


@contextmanager
def atomic_commit(folder: Path) -> Iterator[Path]:
    """Yields the folder to write the new files into. The caller holds the lock."""
    staged = folder / STAGED
    with staging(staged, folder / COMMITTED):
        yield staged
    recover(folder)


@contextmanager
def staging(staged: Path, target: Path) -> Iterator[None]:
    """Make the folder `staged`, and rename it to `target` once it is filled."""
    try:
        staged.mkdir()
        yield
        _sync(staged)
        staged.rename(target)
        _sync(target.parent)
    except OSError as error:
        raise WriteError(target, error.strerror) from None
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def tail_of(staged_file: Path, offset: int) -> Path:
    """Where to stage bytes that replace a file's from `offset` on, so that a long log is not written again."""
    return staged_file.with_name(f"{staged_file.name}{TAIL}{offset}")


def recover(folder: Path) -> None:
    """Every step can be repeated, so a crash in here needs nothing more."""
    shutil.rmtree(folder / STAGED, ignore_errors=True)
    if not (committed := folder / COMMITTED).is_dir():
        return
    target = folder
    try:
        # Tails first: they alone need space, and if there is none the old files still belong together.
        for file in sorted(committed.iterdir(), key=lambda file: (TAIL not in file.name, file.name)):
            name, _, offset = file.name.partition(TAIL)
            target = folder / name
            if offset:
                _write_tail(target, int(offset), file.read_bytes())
                file.unlink()
            else:
                file.replace(target)
        _sync(folder)
        committed.rmdir()
    except OSError as error:
        raise WriteError(target, error.strerror) from None


def _write_tail(path: Path, offset: int, tail: bytes) -> None:
    if not path.exists() or path.stat().st_size < offset:  # the user has taken the log away
        return
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(tail)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    """Makes renames outlast a power cut. Windows cannot sync a folder, and nor can some network file systems."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        finally:
            os.close(descriptor)
