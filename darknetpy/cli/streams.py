"""Standard output and error that take any text, and that end in no traceback when they are full or closed."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

import click


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A result that cannot be written ends the command. A lost note does not, so a run outlives its terminal."""
    with redirect_stdout(_guarded(sys.stdout, _stop)), redirect_stderr(_guarded(sys.stderr, lambda error: None)):
        yield


def _stop(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):  # the reader has all that it wants, as with `| head`
        raise SystemExit(1)
    raise click.ClickException(f"cannot write to standard output: {error.strerror}; send it to another place")


def _guarded(stream: TextIO | None, on_failure: Callable[[OSError], None]) -> TextIO:
    """Python gives None for a closed stream. The buffer completes short writes, which `python -u` would drop."""
    if stream and not hasattr(stream, "buffer"):
        return stream
    raw = _Guard(stream and getattr(stream.buffer, "raw", stream.buffer), on_failure)
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


class _Guard(io.RawIOBase):
    """Reports the first failure of a stream, and drops all that is written after it."""

    name = "<standard stream>"

    def __init__(self, raw: Any, on_failure: Callable[[OSError], None]) -> None:
        self._raw, self._on_failure, self._has_failed = raw, on_failure, False

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._raw and self._raw.isatty())

    def fileno(self) -> int:
        return int(self._raw.fileno()) if self._raw else super().fileno()

    def write(self, data: Any) -> int:
        if not self._has_failed:
            try:
                if self._raw is None:
                    raise OSError(errno.EBADF, os.strerror(errno.EBADF))
                return self._raw.write(data) or 0  # None from a full pipe that does not block; the buffer tries again
            except OSError as error:
                self._has_failed = True
                self._on_failure(error)
        return len(data)
