"""The one exception that bad input raises, and the log that carries warnings and notes."""

import logging
from os import PathLike
from typing import Any

log = logging.getLogger("darknetpy")


class DarknetError(Exception):
    """Bad input or a failed run. The text names the place, the cause and the remedy."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling skips `__init__`, since a subclass's may take other arguments than the text."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class UnreadableError(DarknetError):
    """A picture or a video cannot be used, though the next one may be."""


def location(path: str | PathLike[str], line: int | str | None = None) -> str:
    """The start of a message: `net.cfg` or `net.cfg:12`, or for an entry of JSON `train.json:images[3]`."""
    return f"{path}" if line is None else f"{path}:{line}"
