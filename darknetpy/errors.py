"""The one exception that bad input raises, and the log that carries warnings and notes."""

import logging
from os import PathLike

log = logging.getLogger("darknetpy")


class DarknetError(Exception):
    """Bad input or a failed run. The text names the place, the cause and the remedy."""


def place(path: str | PathLike[str], line: int | None = None) -> str:
    """The start of a message: `net.cfg` or `net.cfg:12`."""
    return f"{path}" if line is None else f"{path}:{line}"
