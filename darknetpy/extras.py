"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from darknetpy.errors import DarknetError


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'in darknetpy\'s source folder, run: pip install ".[{extra}]"'
        raise DarknetError(f"{purpose} needs the {extra} extra, and {error.name} is missing; {remedy}") from None
