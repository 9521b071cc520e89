"""Wraps standard output and error, so that unencodable text or a full or closed stream causes no traceback."""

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
    """End the command if standard output fails. Ignore a failing standard error, so a run outlives its terminal."""
    with redirect_stdout(_guarded(sys.stdout, _stop)), redirect_stderr(_guarded(sys.stderr, lambda error: None)):
        yield


def _stop(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):  # the reader stopped early, as with `| head`
        raise SystemExit(1)
    raise click.ClickException(f"cannot write to standard output: {error.strerror}; send it to another place")


def _guarded(stream: TextIO | None, on_failure: Callable[[OSError], None]) -> TextIO:
    """Wrap `stream`, which is None if it is closed. The buffer retries short writes, which `python -u` would drop."""
    if stream and not hasattr(stream, "buffer"):
        return stream
    raw = _Guard(stream and getattr(stream.buffer, "raw", stream.buffer), on_failure)
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


class _Guard(io.RawIOBase):
    """Reports a stream's first write failure, and discards everything that is written after it."""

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
                return self._raw.write(data) or 0  # a full non-blocking pipe returns None, and the buffer retries
            except OSError as error:
                self._has_failed = True
                self._on_failure(error)
        return len(data)
