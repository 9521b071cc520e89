"""Progress on standard error: a live bar on a terminal, and otherwise a plain line at intervals."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from darknetpy.cli.messages import say

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 10

Report = Callable[[int, int, str], None]  # done, total, details
_bars: list["Progress"] = []  # the open bars, of which only the last one shows


@contextmanager
def showing_progress(unit: str) -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield _lines(unit)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
    from rich.table import Column

    console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)
    if not console.is_interactive:
        yield _lines(unit)
        return
    details = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    columns = TextColumn(unit), MofNCompleteColumn(table_column=Column(no_wrap=True)), BarColumn(30), details
    redirect = sys.stdout.isatty()  # so that results are printed above the bar
    bar = Progress(*columns, console=console, refresh_per_second=2, transient=True, redirect_stdout=redirect)
    with _showing_alone(bar):
        task = bar.add_task("starting", total=None)
        yield lambda done, total, text: bar.update(task, completed=done, total=total, description=text)


@contextmanager
def _showing_alone(bar: "Progress") -> Iterator[None]:
    """Hide the current bar while this one shows, as when `train` downloads weights. Two would overwrite each other."""
    with ExitStack() as stack:
        if _bars:
            _bars[-1].stop()
            stack.callback(_bars[-1].start)
        _bars.append(bar)
        stack.callback(_bars.pop)
        with bar:
            yield


def _lines(unit: str) -> Report:
    printed_at = time.monotonic()

    def report(done: int, total: int, text: str) -> None:
        nonlocal printed_at
        if done == total or time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES:
            say(f"{unit} {done}/{total}  {text}".rstrip())
            printed_at = time.monotonic()

    return report
