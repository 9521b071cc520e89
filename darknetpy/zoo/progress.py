"""How a download shows its progress. By default it shows none; the command line sets a bar."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

# Given a unit, a bar yields a function that takes the amount done, the total and some details.
Bar = Callable[[str], AbstractContextManager[Callable[[int, int, str], None]]]

DOWNLOAD_BAR: ContextVar[Bar] = ContextVar("DOWNLOAD_BAR", default=lambda unit: nullcontext(lambda *_: None))
