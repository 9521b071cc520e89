"""Terminal output: results go to standard output, and status messages to standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from darknetpy.diagnostics import printable
from darknetpy.errors import log
from darknetpy.redaction import redact

UNLIMITED_WIDTH = 10_000  # a truncated number would mislead, so let the terminal wrap long rows


def say(text: str) -> None:
    """Print a status message to standard error."""
    print(printable(redact(text)), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print a result to standard output."""
    print(printable(redact(text)), flush=True)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], footer: Sequence[str] = (), left: Sequence[int] = (0,)
) -> None:
    """Print a table to standard output. The columns numbered in `left` are left-aligned, and the rest right-aligned."""
    from rich import box, console, table, text

    def plain(cell: str) -> text.Text:
        # Escape here what the stream cannot encode, so that column widths are measured on the final text.
        encoding = sys.stdout.encoding or "utf-8"
        return text.Text(printable(cell).encode(encoding, "backslashreplace").decode(encoding))

    grid = table.Table(box=box.SIMPLE, show_footer=bool(footer), show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        total = footer[column] if footer else ""
        grid.add_column(plain(title), plain(total), justify="left" if column in left else "right")
    for row in rows:
        grid.add_row(*map(plain, row))
    console.Console(width=UNLIMITED_WIDTH).print(grid)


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
