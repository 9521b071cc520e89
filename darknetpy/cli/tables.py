"""Tables on standard output."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from darknetpy.cli.messages import printable

UNLIMITED_WIDTH = 10_000  # a cut number misleads; the terminal wraps what does not fit


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], footer: Sequence[str] = (), words: Sequence[int] = (0,)
) -> None:
    """The columns numbered in `words` are set to the left; the others hold numbers."""
    table = Table(box=box.SIMPLE, show_footer=bool(footer), show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        total = footer[column] if footer else ""
        table.add_column(_plain(title), _plain(total), justify="left" if column in words else "right")
    for row in rows:
        table.add_row(*map(_plain, row))
    Console(width=UNLIMITED_WIDTH).print(table)


def _plain(cell: str) -> Text:
    """Letters that the stream would escape are escaped here, so that the columns are measured as they are shown."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(cell).encode(encoding, "backslashreplace").decode(encoding))
