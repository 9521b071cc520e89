"""Lines for people go to standard error, and results to standard output."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import log
from darknetpy.formats.files import replacing

STANDARD_OUTPUT = "-"


def printable(text: str) -> str:
    """Names and paths come from users' files, and must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(text), flush=True)


def write_json(target: str, value: object) -> None:
    text = json.dumps(value, indent=2)
    if target == STANDARD_OUTPUT:
        print(text)
        return
    path = Path(target)
    with replacing(path.resolve() if path.is_symlink() else path) as file:
        file.write(f"{text}\n".encode())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def showing_log() -> Iterator[None]:
    handler, level = _Handler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
