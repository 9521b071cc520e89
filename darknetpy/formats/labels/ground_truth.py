"""The ground-truth boxes and label tables that the readers of all formats return."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

LIMIT_MB = 4
# A box may reach past the image's edge, but not this far.
MAX_FRACTION = 1.5
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")  # A names file could not hold these.

Id = int | str


class Box(NamedTuple):
    """One object in Darknet's format: a class id, then centre and size in fractions of the image."""

    category: int
    x: float
    y: float
    w: float
    h: float
    line: int


class PixelBox(NamedTuple):
    name: str
    corners: tuple[float, ...]  # left, top, right, bottom
    line: int | str  # or an entry such as annotations[12], since most JSON is one long line
    difficult: bool = False
    crowd: bool = False  # a region of many objects


class ListedImage(NamedTuple):
    file_name: str
    size: tuple[float, float] | None
    line: int | str
    boxes: list[PixelBox]
    id: Id | None = None  # COCO's


class LabelTable(NamedTuple):
    """The labels of a file that has boxes in pixels. A file for one image lists that under an empty name."""

    path: Path
    images: list[ListedImage]
    names: tuple[str, ...] = ()  # where the file gives the classes an order
    categories: dict[Id, str] | None = None  # by COCO's ids


def for_one_image(path: Path, boxes: list[PixelBox], size: tuple[float, float] | None = None) -> LabelTable:
    return LabelTable(path, [ListedImage("", size, 1, boxes)])


def class_name(value: object) -> str:
    """Return the name with single spaces and composed accents, or an empty string if the value is not a name."""
    if not isinstance(value, str | int):
        return ""
    return unicodedata.normalize("NFC", " ".join(_CONTROL.sub(" ", str(value)).split()))


def enclosing(points: Sequence[float]) -> tuple[float, ...]:
    """Return the corners of the bounding box of the points x1, y1, x2, y2 and so on."""
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])
