"""Darknet's box labels: a line `class x y w h` for each object, in fractions of the image."""

import math
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import place
from darknetpy.formats.faults import Faults, quote
from darknetpy.formats.files import read_text

LIMIT_MB = 4
# A box may reach past the image's edge, but not this far.
LARGEST_FRACTION = 1.5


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
    """One image's."""

    file: Path
    boxes: list[Box]
    size: tuple[float, float] | None = None  # the width and height that the file states


def read_labels(path: Path, faults: Faults, *, keypoints: bool = False) -> list[Box]:
    """The good lines. Each bad one is rejected through `faults`. With `keypoints`, only the box is read."""
    boxes = []
    for number, line in enumerate(read_text(path, "label", LIMIT_MB).split("\n"), 1):
        if not (words := line.split()):
            continue
        values = _numbers(words[:5] if keypoints else words)
        if fault := _fault(values, line):
            faults.reject(fault, place(path, number), quote(line.strip()))
            continue
        category, *geometry = values
        if len(geometry) > 4:
            faults.warn("a polygon is read as the box that encloses it", place(path, number))
            geometry = _enclosing_box(geometry[0::2], geometry[1::2])
        x, y, w, h = geometry
        boxes.append(Box(int(category), x, y, w, h, number))
    return boxes


def count_labels(path: Path) -> int:
    """The lines that look like labels, in a file that may be any text."""
    return sum(len(_numbers(line.split())) >= 5 for line in read_text(path, "label", LIMIT_MB).split("\n"))


def _numbers(words: list[str]) -> list[float]:
    try:
        values = [float(word) for word in words]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def _fault(values: list[float], line: str) -> str | None:
    if "," in line:
        return "found commas; write `class x y w h` with spaces between the values and points in the decimals"
    if not values:
        return "expected numbers only, in the form `class x y w h`"
    if len(values) < 5 or len(values) % 2 == 0:
        return "expected the 5 columns `class x y w h`, or a class and 3 or more x y pairs"
    if values[0] < 0 or not values[0].is_integer():
        return "the class in `class x y w h` must be a whole number, counted from 0"
    if max(map(abs, values[1:])) > LARGEST_FRACTION:
        return "the values look like pixels; divide by the image width and height"
    if len(values) == 5 and min(values[3:]) < 0:
        return "the width and height in `class x y w h` cannot be negative"
    return None


def _enclosing_box(xs: list[float], ys: list[float]) -> list[float]:
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
