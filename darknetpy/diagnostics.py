"""Faults gathered over many files, so that each kind is reported once."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from darknetpy.errors import DarknetError, log

PLACES_SHOWN = 3
QUOTE_LENGTH = 60
_PLACE = re.compile(r"(.*?)(?::(?:(\d+)|\w+\[\d+\]))?(?:: |$)")


class Problem(NamedTuple):
    is_error: bool
    message: str  # it starts with the place
    kind: str  # the same for each repetition of a fault

    @property
    def place(self) -> tuple[str, int | None]:
        file, line = match.groups() if (match := _PLACE.match(self.message)) else ("", None)
        return file, int(line) if line else None


_collected: ContextVar[list[Problem] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[Problem]]:
    """Every fault and warning goes into the list, and work goes on past bad labels, up to the first other error."""
    problems: list[Problem] = []

    def hold_back(record: logging.LogRecord) -> bool:
        if is_warning := record.levelno >= logging.WARNING:
            problems.append(Problem(False, record.getMessage(), record.getMessage()))
        return not is_warning

    token = _collected.set(problems)
    log.addFilter(hold_back)
    try:
        yield problems
    except DarknetError as error:
        problems.append(Problem(True, str(error), str(error)))
    finally:
        log.removeFilter(hold_back)
        _collected.reset(token)


def quote(text: str) -> str:
    """A user's text, short and with control characters escaped."""
    return repr(text if len(text) <= QUOTE_LENGTH else text[:QUOTE_LENGTH] + "...")


class Diagnostics:
    """`what` states the cause and the remedy, and groups the faults; `found` is what stands at this one place."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._fatal: set[str] = set()

    def warn(self, what: str, where: object, found: str = "") -> None:
        self._add(what, where, found, is_error=False)

    def reject(self, what: str, where: object, found: str = "") -> None:
        self._add(what, where, found, is_error=True)

    def _add(self, what: str, where: object, found: str, is_error: bool) -> None:
        if (problems := _collected.get()) is not None:
            problems.append(Problem(is_error, _sentence(what, where, found), what))
            return
        self._counts[what] += 1
        if len(self._places[what]) < PLACES_SHOWN:
            self._places[what].append((str(where), found))
        if is_error:
            self._fatal.add(what)

    def report(self) -> None:
        """Raise the errors if there are any; otherwise log the warnings."""
        if self._fatal:
            raise DarknetError("\n".join(self._describe(what) for what in self._counts if what in self._fatal))
        for what in self._counts:
            log.warning(self._describe(what))

    def _describe(self, what: str) -> str:
        (where, found), *others = self._places[what]
        count = self._counts[what]
        text = _sentence(what, where, found)
        if not others:
            return f"{text} (1 in all)"
        more = ", ..." if count > PLACES_SHOWN else ""
        return f"{text} ({count} in all; also {', '.join(where for where, _ in others)}{more})"


def _sentence(what: str, where: object, found: str) -> str:
    return f"{where}: {found}: {what}" if found else f"{where}: {what}"


def report_each(heading: str, errors: list[str], *, fatal: bool) -> None:
    """Files that cannot be read, each with a message of its own."""
    if (problems := _collected.get()) is not None:
        problems += [Problem(fatal, error, heading) for error in errors]
    elif errors and fatal:
        raise DarknetError("\n".join([heading, *errors[:PLACES_SHOWN]]))
    elif errors:
        log.warning("\n".join([heading, *errors[:PLACES_SHOWN]]))
