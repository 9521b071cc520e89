"""Files in the user's cache folder, for results that can be computed again. Each starts with its checksum."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "darknetpy")
    return Path(os.path.expanduser(os.environ.get("DARKNETPY_CACHE") or default))  # noqa: PTH111 (never raises)


def read_cached(path: Path) -> bytes | None:
    """Return the content, or None if the file is missing or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def write_cached(path: Path, content: bytes) -> None:
    with suppress(DarknetError), atomic_write(path) as file:  # a read-only home only costs time
        file.write(hashlib.sha256(content).digest() + content)
