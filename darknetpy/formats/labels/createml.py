"""Create ML's JSON: a list of images, each with the centres and sizes of its boxes in pixels."""

from pathlib import Path

from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import Location
from darknetpy.formats.labels.ground_truth import LabelTable, ListedImage, PixelBox, class_name
from darknetpy.formats.labels.parsing import field, numbers


def read_createml(path: Path, root: object, diagnostics: Diagnostics) -> LabelTable | None:
    """Read Create ML JSON. Return None for JSON of another kind."""
    if not (isinstance(root, list) and root and _parts(root[0])):
        return None
    images = []
    for index, values in enumerate(root):
        where = Location(path, entry := f"images[{index}]")
        if not (parts := _parts(values)):
            diagnostics.reject("this entry needs an `image` and a list of `annotations`; add them", where)
            continue
        images.append(ListedImage(parts[0], None, entry, []))
        for annotation in parts[1]:
            name, coordinates = class_name(field(annotation, "label")), field(annotation, "coordinates")
            if name and (box := numbers([field(coordinates, key) for key in ("x", "y", "width", "height")])):
                x, y, w, h = box
                images[-1].boxes.append(PixelBox(name, (x - w / 2, y - h / 2, x + w / 2, y + h / 2), entry))
            else:
                message = "an annotation needs a `label`, and `coordinates` with x, y, width and height; add them"
                diagnostics.reject(message, where)
    return LabelTable(path, images)


def _parts(values: object) -> tuple[str, list[object]] | None:
    """Return an entry's file name and annotations. Apple's own examples spell both keys in two ways."""
    name = field(values, "image") or field(values, "imagefilename")
    annotations = field(values, "annotation") or field(values, "annotations")
    return (name, annotations) if isinstance(name, str) and isinstance(annotations, list) else None
