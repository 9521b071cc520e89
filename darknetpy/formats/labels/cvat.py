"""The annotations.xml of "CVAT for images": every image's shapes, in pixels."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.labels.ground_truth import LabelTable, ListedImage, PixelBox, class_name, enclosing
from darknetpy.formats.labels.parsing import TABLE_LIMIT_MB, number, read_xml, stated_size

_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def read_cvat(path: Path, diagnostics: Diagnostics) -> LabelTable | None:
    """Read each shape as its bounding box. Return None for XML of another kind."""
    root, lines = read_xml(path, TABLE_LIMIT_MB)
    if root.tag != "annotations":
        return None
    if (track := root.find("track")) is not None:
        raise DarknetError("tracks are not read; export the task as 'CVAT for images'", Location(path, lines[track]))
    images = []
    for image in root.findall("image"):
        size = stated_size(image.get("width"), image.get("height"))
        images.append(ListedImage(image.get("name", ""), size, lines[image], []))
        for shape in image:
            where, name = Location(path, lines[shape]), class_name(shape.get("label"))
            if shape.tag not in (*_ATTRIBUTES, "polygon"):
                diagnostics.warn("a shape of this kind has no box, and is left out", where, f"<{shape.tag}>")
            elif name and (corners := _corners(shape)):
                images[-1].boxes.append(PixelBox(name, corners, lines[shape]))
            else:
                diagnostics.reject("this shape lacks its label or a coordinate; export the task again", where)
    names = (class_name(name.text) for name in root.iterfind("meta/*/labels/label/name"))
    return LabelTable(path, images, tuple(dict.fromkeys(filter(None, names))))


def _corners(shape: Element) -> tuple[float, ...]:
    if shape.tag == "polygon":
        values = [number(text) for text in re.split("[,;]", shape.get("points", ""))]
    else:
        values = [number(shape.get(key)) for key in _ATTRIBUTES[shape.tag]]
    angle = math.radians(number(shape.get("rotation", "0")))
    if len(values) % 2 or any(map(math.isnan, [*values, angle])):
        return ()
    if shape.tag == "polygon":
        return enclosing(values)
    a, b, c, d = values
    if shape.tag == "mask":
        return a, b, a + c, b + d
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, half_w, half_h = a, b, math.hypot(c * cos, d * sin), math.hypot(c * sin, d * cos)
    else:
        w, h = abs(c - a) / 2, abs(d - b) / 2
        x, y, half_w, half_h = (a + c) / 2, (b + d) / 2, w * cos + h * sin, w * sin + h * cos
    return x - half_w, y - half_h, x + half_w, y + half_h
