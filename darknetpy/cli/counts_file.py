"""The CSV file of `detect --counts`."""

import csv
import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknetpy.data.output_tag import set_aside
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.inference.counting import COLUMNS, Count

SECONDS_BETWEEN_WRITES = 1.0
_HEADER = ",".join(COLUMNS).encode()
_FORMULA_STARTS = tuple("=+-@\t\r")  # A spreadsheet would run a cell that starts with one of these.


@contextmanager
def writing_counts(path: Path) -> Iterator[Callable[[Sequence[Count]], None]]:
    """Yield a function that takes the latest counts. The file follows them, so that a kill loses only a second."""
    has_earlier = _holds_counts(path)
    latest: Sequence[Count] | None = None
    written, written_at = latest, 0.0

    def write() -> None:
        nonlocal written, written_at
        if latest is None or latest == written:
            return
        if has_earlier and written is None:  # What a camera counted cannot be counted again.
            set_aside(path)
        with atomic_write(path) as file:
            file.write(_as_csv(latest).encode())
        written, written_at = latest, time.monotonic()

    def take(rows: Sequence[Count]) -> None:
        nonlocal latest
        latest = rows
        if time.monotonic() - written_at >= SECONDS_BETWEEN_WRITES:
            write()

    try:
        yield take
    finally:
        write()


def _holds_counts(path: Path) -> bool:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return False
    if path.is_file():
        with path.open("rb") as file:
            if _HEADER in file.read(2 * len(_HEADER)):
                return True
    raise DarknetError("this exists and is not a file of counts; give --counts a new file", path)


def _as_csv(rows: Sequence[Count]) -> str:
    text = io.StringIO()
    plain = (row._replace(name="'" * row.name.startswith(_FORMULA_STARTS) + row.name) for row in rows)
    csv.writer(text).writerows([COLUMNS, *plain])
    return text.getvalue()
