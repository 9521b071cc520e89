"""The Open Images toolkit's labels: a line `name left top right bottom` for each object, in pixels."""

import re
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import Location
from darknetpy.formats.labels.ground_truth import MAX_FRACTION, LabelTable, PixelBox, class_name, for_one_image
from darknetpy.formats.labels.parsing import numbers


def read_open_images(path: Path, text: str, diagnostics: Diagnostics) -> LabelTable | None:
    """Read one image's labels. Return None if the first line is in another format."""
    name, corners = _split(text.lstrip().partition("\n")[0])
    if not name or max(corners) <= MAX_FRACTION:
        return None
    boxes = []
    for number, line in enumerate(text.split("\n"), 1):
        name, corners = _split(line)
        if name and corners[0] <= corners[2] and corners[1] <= corners[3]:
            boxes.append(PixelBox(name, corners, number))
        elif line.strip():
            message = "expected `name left top right bottom` in pixels; or else write `class x y w h` in fractions"
            diagnostics.reject(message, Location(path, number), quote(line.strip()))
    return for_one_image(path, boxes)


def _split(line: str) -> tuple[str, tuple[float, ...]]:
    """Return a line's name and corners. A name may have several words, but a number in it means another format."""
    words = line.split()
    if len(words) < 5 or any(re.fullmatch(r"[-+.,\d][-+.,\deE]*", word) for word in words[:-4]):
        return "", ()
    corners = numbers(words[-4:])
    return class_name(" ".join(words[:-4])) if corners else "", corners
