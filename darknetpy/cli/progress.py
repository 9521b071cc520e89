"""Progress on standard error: a live bar on a terminal, and otherwise a plain line at intervals."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknetpy.cli.messages import say

SECONDS_BETWEEN_LINES = 10

Report = Callable[[int, int, str], None]  # done, total, details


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
    with Progress(*columns, console=console, refresh_per_second=2, transient=True, redirect_stdout=redirect) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, text: bar.update(task, completed=done, total=total, description=text)


def _lines(unit: str) -> Report:
    printed_at = time.monotonic()

    def report(done: int, total: int, text: str) -> None:
        nonlocal printed_at
        if done == total or time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES:
            say(f"{unit} {done}/{total}  {text}".rstrip())
            printed_at = time.monotonic()

    return report
