"""Pascal VOC annotations: an XML file for each image, with boxes in pixels."""

import math
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darknetpy.errors import DarknetError, place
from darknetpy.formats.faults import Faults, quote
from darknetpy.formats.files import read_text
from darknetpy.formats.labels import LARGEST_FRACTION, LIMIT_MB, Box, Labels

DEEPEST = 100  # levels of elements; Pascal VOC has five
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_annotation(path: Path, faults: Faults, image_size: Callable[[], tuple[int, int]]) -> Labels:
    """The good objects. `image_size` gives (width, height) where the file lacks them, as some tools leave it."""
    root, lines = _parse(path)
    if root.tag != "annotation":
        raise DarknetError(f"{path}: this is not Pascal VOC XML, which starts with <annotation>; export it as that")
    objects = root.findall("object")
    width, height = _number(root, "size/width"), _number(root, "size/height")
    if objects and not (width > 0 and height > 0):
        width, height = image_size()
    boxes, furthest = [], 0.0
    for element in objects:
        where = place(path, lines[element])
        name = " ".join(element.findtext("name", "").split())
        left, top, right, bottom = corners = [_number(element, f"bndbox/{corner}") for corner in _CORNERS]
        if not name:
            faults.reject("this object has no class; give it a <name>", where)
        elif bad := [corner for corner, value in zip(_CORNERS, corners, strict=True) if math.isnan(value)]:
            found = f"<{bad[0]}> is {quote(element.findtext(f'bndbox/{bad[0]}', ''))}"
            faults.reject("an object's <bndbox> needs numbers in xmin, ymin, xmax and ymax", where, found)
        else:
            x, y = (left + right) / 2 / width, (top + bottom) / 2 / height
            w, h = abs(right - left) / width, abs(bottom - top) / height  # a box dragged backwards is the same box
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            boxes.append(Box(name, x, y, w, h, lines[element], difficult))
            furthest = max(furthest, *corners)
    if 0 < furthest <= 1 and min(width, height) > LARGEST_FRACTION:
        fault = "this image's boxes look like fractions; a <bndbox> is in pixels, so multiply by the image's size"
        faults.warn(fault, place(path, boxes[0].line))
    return Labels(path, boxes, (width, height) if boxes else None)


def count_objects(path: Path) -> int:
    return len(_parse(path)[0].findall("object"))


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """The tree, and the line on which each element starts."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    lines: dict[Element, int] = {}
    opened: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        opened.append(tag.lower())
        if len(opened) > DEEPEST:
            where = place(path, parser.CurrentLineNumber)
            raise DarknetError(f"{where}: XML may be nested {DEEPEST} levels deep at most; export it again")
        lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

    def refuse_entity(*_: object) -> None:
        raise DarknetError(
            f"{place(path, parser.CurrentLineNumber)}: XML entities are never expanded; "
            "remove the <!DOCTYPE> block and write the text out"
        )

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(opened.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(read_text(path, "label", LIMIT_MB), True)
    except expat.ExpatError as error:
        raise DarknetError(
            f"{place(path, error.lineno)}: bad XML: {expat.ErrorString(error.code)}; correct it or export it again"
        ) from None
    return builder.close(), lines


def _number(element: Element, child: str) -> float:
    """NaN where there is no finite number."""
    try:
        value = float(element.findtext(child, ""))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
