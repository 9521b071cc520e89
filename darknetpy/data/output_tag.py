"""Tags each image and video that darknetpy draws with a comment, so that a user's own files are never replaced.

The tag of a copy also says what it was made from, so that the copy of one input never replaces that of another.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from darknetpy.errors import log

OUTPUT_TAG = "Drawn by darknetpy"
LIVE_TAG = f"{OUTPUT_TAG} from a live source"  # What a camera saw cannot be seen again, so nothing replaces it.
CROP_MARK = ", as a crop"  # It ends the tag of an image that has nothing drawn on it.
CROPS = "crops"
_TAG = re.compile(rf"({LIVE_TAG}|{OUTPUT_TAG}( from [0-9a-f]{{16}})?)({CROP_MARK})?".encode())
_SEARCH_BYTES = 512  # a JPEG or a PNG has its comment at the start, and a finished MP4 at the end
_VIDEO_HEADER_BYTES = 8192
_VIDEO_START = re.compile(rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3", re.DOTALL)


def tag_for(*origin: object) -> str:
    return f"{OUTPUT_TAG} from {hashlib.sha256(ascii(origin).encode()).hexdigest()[:16]}"


def tag_of(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_SEARCH_BYTES)
                start += file.read(_VIDEO_HEADER_BYTES if _VIDEO_START.match(start) else 0)
                file.seek(max(file.seek(0, os.SEEK_END) - _SEARCH_BYTES, 0))
                return tag_in(start + file.read(), len(start) + _SEARCH_BYTES)
    return None


def tag_in(content: bytes, end: int = _SEARCH_BYTES) -> str | None:
    found = _TAG.search(content, 0, end)
    return found[0].decode() if found else None


def is_our_output(path: Path) -> bool:
    return tag_of(path) is not None


def is_replaceable(path: Path, tag: str = OUTPUT_TAG) -> bool:
    """Return whether an output with this tag may take the place of whatever is at `path`."""
    return not os.path.lexists(path) or tag_of(path) in {tag, OUTPUT_TAG} - {LIVE_TAG, LIVE_TAG + CROP_MARK}


def numbered_paths(path: Path, first: int = 1) -> Iterator[Path]:
    return (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(first))


def free_output_path(path: Path) -> Path:
    """Return the first of `path`, NAME-2, NAME-3 and so on that is neither a user's file nor the copy of an input."""
    return next(filter(is_replaceable, numbered_paths(path)))


def claim(path: Path, tag: str) -> bool:
    """Return whether the caller may now put a file at `path`. A free name is taken at once, against other processes."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return is_replaceable(path, tag)
    return True


def set_aside(path: Path) -> None:
    """Rename a file that must not be lost, for an output that must have its name."""
    kept = next(name for name in numbered_paths(path.with_stem(f"{path.stem}-earlier")) if not os.path.lexists(name))
    path.rename(kept)
    log.info(f"{path} was in the way, and is kept as {kept}")
