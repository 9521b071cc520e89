"""The exception that bad input raises, and the logger for warnings and notes."""

import logging
from collections.abc import Iterable
from contextvars import ContextVar
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

from darknetpy.redaction import redact


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


log = logging.getLogger("darknetpy")
log.addFilter(_redact_record)


class Location(NamedTuple):
    """A place in a file. It prints as `net.cfg`, `net.cfg:12` or, for an entry of JSON, `train.json:images[3]`."""

    path: str | PathLike[str]
    line: int | str | None = None

    def __str__(self) -> str:
        return f"{self.path}" if self.line is None else f"{self.path}:{self.line}"


Where = Location | str | PathLike[str]


def path_and_line(where: Where | None) -> tuple[Path | None, int | None]:
    path, line = where if isinstance(where, Location) else (where, None)
    return None if path is None else Path(redact(fspath(path))), line if isinstance(line, int) else None


class DarknetError(Exception):
    """Bad input or a failed run. `message` gives the cause and the remedy, and the text puts the location first.

    `path` and `line` are None where they do not apply. The password of any address is hidden.
    """

    def __init__(self, message: str, where: Where | None = None) -> None:
        super().__init__(redact(message) if where is None else f"{redact(str(where))}: {redact(message)}")
        self.message, self.where = redact(message), where
        self.path, self.line = path_and_line(where)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling skips `__init__`, because a subclass's may take other arguments."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class UnreadableError(DarknetError):
    """One image or video cannot be read. The caller may go on with the next."""


class UnlabelledError(DarknetError):
    """A path holds plain images, with nothing that gives them boxes or classes."""


def combine_errors(errors: Iterable[DarknetError]) -> DarknetError:
    """Return one error with a line for each distinct error, and with the location of the first."""
    first, *others = {str(error): error for error in errors}.values()
    return DarknetError("\n".join([first.message, *map(str, others)]), first.where)


class Problem(NamedTuple):
    """An error or a warning, as `check` lists it."""

    is_error: bool
    message: str  # the full text, which starts with the location
    kind: str  # shared by all repeats of the problem
    path: Path | None
    line: int | None

    @classmethod
    def from_error(cls, error: DarknetError, kind: str, *, is_error: bool) -> "Problem":
        return cls(is_error, str(error), kind, error.path, error.line)


collected: ContextVar[list[Problem] | None] = ContextVar("collected", default=None)  # see `collecting`


def warn(message: str, where: Where | None = None) -> None:
    """Log a warning, unless this thread is collecting problems."""
    text = redact(message if where is None else f"{where}: {message}")
    if (problems := collected.get()) is None:
        log.warning(text)
    else:
        problems.append(Problem(False, text, text, *path_and_line(where)))
