"""One process to a run folder. The system holds the lock, so it ends with its process, however that ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknetpy.errors import DarknetError

LOCK = ".lock"

if sys.platform == "win32":
    import msvcrt

    def _take(file: BinaryIO) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None

    def _release(file: BinaryIO) -> None:
        file.close()
        Path(file.name).unlink()  # fails if another process has opened it since

else:
    import fcntl

    def _take(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(file: BinaryIO) -> None:
        Path(file.name).unlink()  # while it is still locked


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            while True:
                file = stack.enter_context((folder / LOCK).open("ab"))
                _take(file)
                if _is_in_place(file):
                    break
        except BlockingIOError:
            raise DarknetError(
                "another process is training in this folder; wait for it to end, or stop it", folder
            ) from None
        except OSError as error:
            raise DarknetError(
                f"cannot lock the run folder: {error.strerror}; use a folder that you can write to", folder
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                _release(file)


def _is_in_place(file: BinaryIO) -> bool:
    """The last holder may have removed the file between our opening it and locking it."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), Path(file.name).stat())
    except FileNotFoundError:
        return False
