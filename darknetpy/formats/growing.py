"""Files that are written over a long time, such as recordings, and whose start is worth keeping whatever ends them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from darknetpy.formats.atomic import Place, WriteError, partial_path, when_free, writing

SECONDS_BETWEEN_SYNCS = 5  # what a power cut may cost


class GrowingFile:
    """It is hidden until the first `keep`, so that an earlier file is not replaced by one with nothing in it.

    `write` never raises, because a library such as PyAV may swallow or replace the error. The next `keep` does.
    """

    def __init__(self, path: Path, place: Place | None = None) -> None:
        self.path, self._place, self._partial = path, place, partial_path(path)
        self._is_kept, self._synced_at, self._ending = False, time.monotonic(), b""
        self.failure: OSError | None = None
        self._postponed: list[tuple[int, bytes]] = []
        self._protected = 0  # Writes before this position are postponed.
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("xb", buffering=0)

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        if self._protected and self.tell() < self._protected:
            self._postponed.append((self.tell(), bytes(data)))
            self.seek(len(data), os.SEEK_CUR)
            return len(data)
        try:
            while rest and not self.failure:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    @contextmanager
    def overwriting_last(self) -> Iterator[None]:
        """Change what the file holds now only after the block's additions have all found room."""
        self._protected = self.tell()
        try:
            yield
        finally:
            self._protected = 0
        while self._postponed:
            position, data = self._postponed.pop(0)
            self.seek(position)
            self.write(data)

    def append(self, data: bytes, ending: bytes) -> None:
        """Put `data` in the place of the last call's `ending`, so that the file is whole after each call."""
        start = self.seek(-len(self._ending), os.SEEK_END)
        self.write(data + ending)
        if self.failure:
            with suppress(OSError):
                self.seek(start)
                self._file.write(self._ending)
                self._file.truncate()
        self._ending = ending
        self.keep()

    def keep(self) -> None:
        """Say that what has been written so far is of use."""
        if self.failure:
            raise WriteError(self.path, self.failure.strerror)
        with writing(self.path):
            if not self._is_kept:
                position = self.tell()
                self._file.close()  # Windows cannot rename an open file.
                self.path = self._place(self.path) if self._place else self.path
                when_free(self._partial.replace, self.path)
                self._file, self._is_kept = self.path.open("r+b", buffering=0), True
                self.seek(position)
            if time.monotonic() - self._synced_at > SECONDS_BETWEEN_SYNCS:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()

    def __enter__(self) -> "GrowingFile":
        return self

    def __exit__(self, *error: object) -> None:
        try:
            with writing(self.path), self._file:
                if self._is_kept and not self.failure:
                    os.fsync(self._file.fileno())
        finally:
            self._partial.unlink(missing_ok=True)
