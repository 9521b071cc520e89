"""Darknet's box labels: a line `class x y w h` for each object, in fractions of the image."""

from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import Location
from darknetpy.formats.files import read_text
from darknetpy.formats.labels.ground_truth import LIMIT_MB, MAX_FRACTION, Box, enclosing
from darknetpy.formats.labels.parsing import numbers


def read_labels(path: Path, diagnostics: Diagnostics) -> list[Box]:
    return parse_labels(path, read_text(path, "label", LIMIT_MB), diagnostics)


def parse_labels(path: Path, text: str, diagnostics: Diagnostics, *, keypoints: bool = False) -> list[Box]:
    """Return the boxes, and reject bad lines through `diagnostics`. `keypoints` after a box are skipped."""
    boxes, remarks = [], dict[str, int]()
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.split()):
            continue
        values = numbers(words[:5] if keypoints else words)
        if message := _line_error(values, line):
            diagnostics.reject(message, Location(path, number), quote(line.strip()))
            continue
        x, y, w, h = values[1:5]
        if len(values) == 6:
            remarks.setdefault("a sixth column is taken as a confidence, and is ignored", number)
        elif len(values) > 6:
            remarks.setdefault("a polygon is read as the box that encloses it", number)
            left, top, right, bottom = enclosing(values[1:])
            x, y, w, h = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        boxes.append(Box(int(values[0]), x, y, w, h, number))
    for remark, number in remarks.items():
        diagnostics.warn(remark, Location(path, number))
    return boxes


def _line_error(values: tuple[float, ...], line: str) -> str | None:
    if "," in line:
        return "found commas; write `class x y w h` with spaces between the values and points in the decimals"
    if not values:
        return "expected numbers only, in the form `class x y w h`"
    if len(values) < 5 or (len(values) > 6 and len(values) % 2 == 0):
        return "expected the 5 columns `class x y w h`, or a class and 3 or more x y pairs"
    if values[0] < 0 or not values[0].is_integer():
        return "the class in `class x y w h` must be a whole number, counted from 0"
    if max(map(abs, values[1:5] if len(values) == 6 else values[1:])) > MAX_FRACTION:
        return "the values look like pixels; divide by the image width and height"
    if len(values) == 6 and not 0 <= values[5] <= 1:
        return "a column after `class x y w h` must be a confidence from 0 to 1; remove it"
    if len(values) <= 6 and min(values[3:5]) < 0:
        return "the width and height in `class x y w h` cannot be negative"
    return None
