"""Pascal VOC annotations: an XML file for each image, with boxes in pixels."""

import math
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.labels.ground_truth import LIMIT_MB, LabelTable, PixelBox, class_name, for_one_image
from darknetpy.formats.labels.parsing import number, read_xml, stated_size

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_annotation(path: Path, diagnostics: Diagnostics) -> LabelTable:
    root, lines = read_xml(path, LIMIT_MB)
    if root.tag != "annotation":
        raise DarknetError("this is not Pascal VOC XML, which starts with <annotation>; export it as that", path)
    boxes = []
    for element in root.findall("object"):
        where, name = Location(path, lines[element]), class_name(element.findtext("name"))
        corners = tuple(number(element.findtext(f"bndbox/{corner}")) for corner in _CORNERS)
        if not name:
            diagnostics.reject("this object has no class; give it a <name>", where)
        elif bad := [corner for corner, value in zip(_CORNERS, corners, strict=True) if math.isnan(value)]:
            found = f"<{bad[0]}> is {quote(element.findtext(f'bndbox/{bad[0]}', ''))}"
            diagnostics.reject("an object's <bndbox> needs numbers in xmin, ymin, xmax and ymax", where, found)
        else:
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            boxes.append(PixelBox(name, corners, lines[element], difficult))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    return for_one_image(path, boxes, size)
