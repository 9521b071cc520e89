"""The Open Images toolkit's labels: a line `name left top right bottom` for each object, in pixels."""

import re
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import Location
from darknetpy.formats.labels.ground_truth import (
    LARGEST_FRACTION,
    ImageSize,
    Labels,
    PixelBox,
    class_name,
    in_fractions,
)
from darknetpy.formats.labels.json_values import numbers


def read_open_images(path: Path, text: str, faults: Diagnostics, image_size: ImageSize) -> Labels | None:
    """Text whose first line is of another kind gives None."""
    name, corners = _split(text.lstrip().partition("\n")[0])
    if not name or max(corners) <= LARGEST_FRACTION:
        return None
    boxes = []
    for number, line in enumerate(text.split("\n"), 1):
        name, corners = _split(line)
        if name and corners[0] <= corners[2] and corners[1] <= corners[3]:
            boxes.append(PixelBox(name, corners, number))
        elif line.strip():
            fault = "expected `name left top right bottom` in pixels; or else write `class x y w h` in fractions"
            faults.reject(fault, Location(path, number), quote(line.strip()))
    return in_fractions(path, boxes, None, image_size, faults)


def _split(line: str) -> tuple[str, tuple[float, ...]]:
    """A name may have several words, but none is a number: that would be a column of another format."""
    words = line.split()
    if len(words) < 5 or any(re.fullmatch(r"[-+.,\d][-+.,\deE]*", word) for word in words[:-4]):
        return "", ()
    corners = numbers(words[-4:])
    return class_name(" ".join(words[:-4])) if corners else "", corners
