"""The comment in each picture and video that we draw, by which it is told from a user's own."""

import os
from itertools import count
from pathlib import Path

OUTPUT_TAG = "Drawn by darknetpy"
_REACH = 512  # bytes; a JPEG or a PNG has its comment at the start, and an MP4 at the end


def is_our_output(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_REACH)
            file.seek(max(file.seek(0, os.SEEK_END) - _REACH, 0))
            return OUTPUT_TAG.encode() in start + file.read()
    except OSError:
        return False


def is_replaceable(path: Path) -> bool:
    return not os.path.lexists(path) or is_our_output(path)


def free_output_path(path: Path) -> Path:
    """`path`, or if a user's file is there, the first of NAME-2, NAME-3 and so on where none is."""
    paths = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
    return next(filter(is_replaceable, paths))
