"""Collects errors and warnings over many files or lines, so that one that repeats is reported once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError, Location, Problem, Where, collected, combine_errors, warn

MAX_LOCATIONS = 3  # shown for each message
MAX_CFG_WARNINGS = 20
MAX_QUOTE_LENGTH = 60


@contextmanager
def collecting() -> Iterator[list[Problem]]:
    """Put errors and warnings into a list instead of raising or logging them.

    The block continues past errors that go through this module, such as bad labels. Any other DarknetError ends it.
    """
    problems: list[Problem] = []
    token = collected.set(problems)
    try:
        yield problems
    except DarknetError as error:
        problems.append(Problem.from_error(error, str(error), is_error=True))
    finally:
        collected.reset(token)


def quote(text: str) -> str:
    """Quote a user's text for a message, shortened and with control characters escaped."""
    return repr(text if len(text) <= MAX_QUOTE_LENGTH else text[:MAX_QUOTE_LENGTH] + "...")


def printable(text: str) -> str:
    """Escape control characters, which a name or path from a user's file could use to control the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


class _Groups:
    """Counts how often each message occurs, and keeps its first few occurrences."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first: defaultdict[str, list[DarknetError]] = defaultdict(list)

    def add(self, message: str, where: Where, found: str = "") -> None:
        self.counts[message] += 1
        if self.counts[message] <= MAX_LOCATIONS:
            self.first[message].append(_occurrence(message, where, found))


def _occurrence(message: str, where: Where, found: str) -> DarknetError:
    return DarknetError(f"{found}: {message}" if found else message, where)


class Diagnostics:
    """Collects a dataset's errors and warnings, and reports each distinct message once.

    `message` gives the cause and the remedy. `found` is the detail of one occurrence, such as the offending text.
    """

    def __init__(self) -> None:
        self._errors, self._warnings = _Groups(), _Groups()

    def warn(self, message: str, where: Where, found: str = "") -> None:
        self._add(message, where, found, is_error=False)

    def reject(self, message: str, where: Where, found: str = "") -> None:
        """Record an error, which `report` will raise."""
        self._add(message, where, found, is_error=True)

    def _add(self, message: str, where: Where, found: str, is_error: bool) -> None:
        if (problems := collected.get()) is not None:
            problems.append(Problem.from_error(_occurrence(message, where, found), message, is_error=is_error))
        else:
            (self._errors if is_error else self._warnings).add(message, where, found)

    def report(self) -> None:
        """Raise the errors if there are any; otherwise log the warnings."""
        if errors := list(_summaries(self._errors)):
            raise combine_errors(errors)
        for summary in _summaries(self._warnings):
            warn(summary.message, summary.where)


def _summaries(groups: _Groups) -> Iterator[DarknetError]:
    for message, count in groups.counts.items():
        first, *others = groups.first[message]
        also = f"; also {', '.join(str(other.where) for other in others)}" if others else ""
        more = ", ..." if count > MAX_LOCATIONS else ""
        yield DarknetError(f"{first.message} ({count} in all{also}{more})", first.where)


class Warnings:
    """Collects one cfg file's warnings. Nothing is logged until `report` is called."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._groups = _Groups()
        self._hints: dict[str, Callable[[], str]] = {}
        self._seen: set[tuple[int, str]] = set()  # a section may be parsed more than once

    def add(self, line: int, message: str, hint: Callable[[], str] = str) -> None:
        """`hint` returns the end of the message. It may be slow, so it is called only if the warning is shown."""
        if (line, message) not in self._seen:
            self._seen.add((line, message))
            self._hints[message] = hint
            self._groups.add(message, Location(self.path, line))

    def report(self) -> None:
        for message, count in list(self._groups.counts.items())[:MAX_CFG_WARNINGS]:
            first = self._groups.first[message]
            lines = ", ".join(str(occurrence.line) for occurrence in first)
            repeats = f" ({count} times, first on lines {lines})" if count > 1 else ""
            warn(message + self._hints[message]() + repeats, first[0].where)
        if (hidden := len(self._hints) - MAX_CFG_WARNINGS) > 0:
            warn(f"{hidden} more warnings; fix those above to see them", self.path)


def report_each(heading: str, errors: Sequence[DarknetError], *, fatal: bool) -> None:
    """Report unreadable files under one heading: as an error if `fatal`, and otherwise as a warning."""
    if (problems := collected.get()) is not None:
        problems += [Problem.from_error(error, heading, is_error=fatal) for error in errors]
    elif errors:
        text = "\n".join([heading, *map(str, errors[:MAX_LOCATIONS])])
        if fatal:
            raise DarknetError(text)
        warn(text)
