"""Faults gathered over many files, so that each kind is reported once."""

from collections import Counter, defaultdict

from darknetpy.errors import DarknetError, log

PLACES_SHOWN = 3
QUOTE_LENGTH = 60


def quote(text: str) -> str:
    """A user's text, short and with control characters escaped."""
    return repr(text if len(text) <= QUOTE_LENGTH else text[:QUOTE_LENGTH] + "...")


class Faults:
    """`what` states the cause and the remedy, and groups the faults; `found` is what stands at this one place."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._fatal: set[str] = set()

    def warn(self, what: str, where: object, found: str = "") -> None:
        self._counts[what] += 1
        if len(self._places[what]) < PLACES_SHOWN:
            self._places[what].append((str(where), found))

    def reject(self, what: str, where: object, found: str = "") -> None:
        self.warn(what, where, found)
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
        text = f"{where}: {found}: {what}" if found else f"{where}: {what}"
        if not others:
            return f"{text} (1 in all)"
        more = ", ..." if count > PLACES_SHOWN else ""
        return f"{text} ({count} in all; also {', '.join(where for where, _ in others)}{more})"
