"""The ground-truth boxes and label tables that the readers of all formats return."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import Location

LIMIT_MB = 4
# A box may reach past the image's edge, but not this far.
MAX_FRACTION = 1.5
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")  # A names file could not hold these.

Id = int | str
ImageSize = Callable[[], tuple[int, int]]  # gives the width and height, where a label file lacks them


class Box(NamedTuple):
    """One object as its file gives it: a class id or name, then centre and size in fractions of the image."""

    category: int | str
    x: float
    y: float
    w: float
    h: float
    line: int | str
    difficult: bool = False
    crowd: bool = False  # a region of many objects


class Labels(NamedTuple):
    """The ground truth of one image."""

    file: Path
    boxes: list[Box]
    size: tuple[float, float] | None = None  # the width and height that the file states


class PixelBox(NamedTuple):
    name: str
    corners: tuple[float, ...]  # left, top, right, bottom
    line: int | str  # or an entry such as annotations[12], since most JSON is one long line
    difficult: bool = False
    crowd: bool = False


class ListedImage(NamedTuple):
    file_name: str
    size: tuple[float, float] | None
    line: int | str
    boxes: list[PixelBox]
    id: Id | None = None  # COCO's


class LabelTable(NamedTuple):
    """One file with the labels of many images."""

    path: Path
    images: list[ListedImage]
    names: tuple[str, ...] = ()  # where the file gives the classes an order
    categories: dict[Id, str] | None = None  # by COCO's ids


def class_name(value: object) -> str:
    """Return the name with single spaces and composed accents, or an empty string if the value is not a name."""
    if not isinstance(value, str | int):
        return ""
    return unicodedata.normalize("NFC", " ".join(_CONTROL.sub(" ", str(value)).split()))


def enclosing(points: Sequence[float]) -> tuple[float, ...]:
    """Return the corners of the bounding box of the points x1, y1, x2, y2 and so on."""
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


def in_fractions(
    path: Path, boxes: list[PixelBox], size: tuple[float, float] | None, image_size: ImageSize, diagnostics: Diagnostics
) -> Labels:
    if not boxes:
        return Labels(path, [], size)
    width, height = size or image_size()
    if min(width, height) > MAX_FRACTION and 0 < max(max(box.corners) for box in boxes) <= 1:
        message = "this image's boxes look like fractions; this format has pixels, so multiply by the image's size"
        diagnostics.warn(message, Location(path, boxes[0].line))
    scaled = []
    for name, (left, top, right, bottom), line, difficult, crowd in boxes:
        x, y = (left + right) / 2 / width, (top + bottom) / 2 / height
        w, h = abs(right - left) / width, abs(bottom - top) / height  # A box dragged backwards is the same box.
        scaled.append(Box(name, x, y, w, h, line, difficult, crowd))
    return Labels(path, scaled, size)
