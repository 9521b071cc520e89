"""LabelMe's JSON: a file for each image, with shapes in pixels."""

import math
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import Location
from darknetpy.formats.labels.ground_truth import LabelTable, PixelBox, class_name, enclosing, for_one_image
from darknetpy.formats.labels.parsing import field, numbers, stated_size

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read_labelme(path: Path, root: object, diagnostics: Diagnostics) -> LabelTable | None:
    """Read each shape as its bounding box. Return None for JSON of another kind."""
    if not isinstance(shapes := field(root, "shapes"), list):
        return None
    boxes = []
    for index, shape in enumerate(shapes):
        entry, name, kind = f"shapes[{index}]", class_name(field(shape, "label")), field(shape, "shape_type")
        listed = field(shape, "points")
        points = [numbers(point) for point in listed] if isinstance(listed, list) else []
        if kind in _WITHOUT_AREA:
            diagnostics.warn("a point or a line has no box, and is left out", Location(path, entry), quote(name))
        elif not name or len(points) < 2 or any(len(point) != 2 for point in points):
            diagnostics.reject("a shape needs a label and two or more [x, y] points", Location(path, entry))
        else:
            if kind == "circle":  # Its points are the centre and one on the rim.
                (x, y), radius = points[0], math.dist(points[0], points[1])
                points = [(x - radius, y - radius), (x + radius, y + radius)]
            boxes.append(PixelBox(name, enclosing([value for point in points for value in point]), entry))
    size = stated_size(field(root, "imageWidth"), field(root, "imageHeight"))
    return for_one_image(path, boxes, size)
