"""Tags each image and video that darknetpy draws with a comment, so that a user's own files are never replaced."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

OUTPUT_TAG = "Drawn by darknetpy"
_SEARCH_BYTES = 512  # a JPEG or a PNG has its comment at the start, and an MP4 at the end
_HEADER_BYTES = {".avi": 8192, ".mkv": 2048}  # these have it after a longer header


def is_our_output(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_HEADER_BYTES.get(path.suffix.lower(), _SEARCH_BYTES))
                file.seek(max(file.seek(0, os.SEEK_END) - _SEARCH_BYTES, 0))
                return OUTPUT_TAG.encode() in start + file.read()
    return False


def is_replaceable(path: Path) -> bool:
    return not os.path.lexists(path) or is_our_output(path)


def numbered_paths(path: Path) -> Iterator[Path]:
    return (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))


def free_output_path(path: Path) -> Path:
    """Return the first of `path`, NAME-2, NAME-3 and so on that is not a user's file."""
    return next(filter(is_replaceable, numbered_paths(path)))
