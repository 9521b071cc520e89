"""What happened while a dataset was read, which decides whether the result may be remembered."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class ReadLog:
    lookups: dict[Path, bool] = field(default_factory=dict)  # whether each path was found
    has_failure: bool = False  # A network drive may fail once, and work the next time.


_current: ContextVar[ReadLog | None] = ContextVar("read_log", default=None)


@contextmanager
def recording_reads() -> Iterator[ReadLog]:
    token = _current.set(reads := ReadLog())
    try:
        yield reads
    finally:
        _current.reset(token)


def note_lookup(path: Path, is_found: bool) -> None:
    if reads := _current.get():
        reads.lookups[path] = is_found


@contextmanager
def noting_failure() -> Iterator[None]:
    """Note an OSError, unless it says only that the path is something else or nothing, and raise it again."""
    try:
        yield
    except OSError as error:
        is_lasting = isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        if not is_lasting and (reads := _current.get()):
            reads.has_failure = True
        raise
