"""The comment in each picture and video that we draw, by which it is told from a user's own."""

import os
from pathlib import Path

MARK = "Drawn by darknetpy"
_REACH = 512  # bytes; a JPEG has its comment at the start, and an MP4 at the end


def is_drawn(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_REACH)
            file.seek(max(file.seek(0, os.SEEK_END) - _REACH, 0))
            return MARK.encode() in start + file.read()
    except OSError:
        return False
