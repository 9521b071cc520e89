"""Writing files so that a crash leaves either the old state or the new one."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from darknetpy.errors import DarknetError


class WriteError(DarknetError):
    def __init__(self, path: Path, reason: str | None) -> None:
        super().__init__(f"cannot write: {reason}; free some space or choose another place", path)
        self.file, self.reason = path, reason


class _WatchedFile(io.FileIO):
    """Remembers a failed write, which a library may swallow or turn into an error of its own, as PyAV does."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failure else super().write(data)  # so that a library's clean-up goes through
        except OSError as error:
            self.failure = error
            raise

    def fileno(self) -> int:
        """Given the descriptor, Pillow would write to it directly, and take a short write for a whole one."""
        raise io.UnsupportedOperation

    def sync(self) -> None:
        os.fsync(super().fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename over it. The file is whole, or there is a WriteError."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")  # `path`'s own name may have no room to grow
    try:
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
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(path, error.strerror or str(error)) from None
