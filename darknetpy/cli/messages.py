"""Lines for people go to standard error, and results to standard output."""

import json
import logging
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    with _writing(target) as write:
        write(json.dumps(value, indent=2) + "\n")


@contextmanager
def json_list(target: str | None, indent: int | None = 2) -> Iterator[Callable[[object], None]]:
    """Adds items to a list that is written as it grows. Nothing is written before the first."""
    with ExitStack() as stack:
        write = None

        def add(item: object) -> None:
            nonlocal write
            if target is None:
                return
            opening = ",\n" if write else "[\n"
            write = write or stack.enter_context(_writing(target))
            write(opening + textwrap.indent(json.dumps(item, indent=indent), "  "))

        yield add
        if write:
            write("\n]\n")


@contextmanager
def _writing(target: str) -> Iterator[Callable[[str], object]]:
    if target == STANDARD_OUTPUT:
        yield sys.stdout.write
        return
    path = Path(target)
    with replacing(path.resolve() if path.is_symlink() else path) as file:
        yield lambda text: file.write(text.encode())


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
