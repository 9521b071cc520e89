"""COCO JSON: one file lists a split's images, its categories, and its boxes in pixels."""

from collections.abc import Iterator
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.labels.ground_truth import Id, LabelTable, ListedImage, PixelBox, class_name
from darknetpy.formats.labels.parsing import Entry, numbers, stated_size


def read_coco(path: Path, root: object, diagnostics: Diagnostics) -> LabelTable | None:
    """Read COCO JSON, rejecting bad entries through `diagnostics`. Return None for JSON of another kind."""
    if not (isinstance(root, dict) and "images" in root and "categories" in root):
        return None
    categories, images, used = _by_id(path, root, "categories", diagnostics), {}, set()
    names = _class_names(path, categories, diagnostics)
    for own_id, (entry, values) in _by_id(path, root, "images", diagnostics).items():
        name, size = values.get("file_name"), stated_size(values.get("width"), values.get("height"))
        if isinstance(name, str) and name.strip():
            images[own_id] = ListedImage(name.strip(), size, entry, [], own_id)
        else:
            diagnostics.reject("this image has no file_name; give it one", Location(path, entry))
    for entry, values in _entries(path, root, "annotations", diagnostics):
        image_id, category, bbox = _id(values.get("image_id")), _id(values.get("category_id")), values.get("bbox")
        box = numbers(bbox)
        if image_id is None or image_id not in images:
            message = "no entry of images has this image_id; add the image or remove the annotation"
            diagnostics.reject(message, Location(path, entry), quote(str(values.get("image_id"))))
        elif category is None or category not in categories:
            message = "no entry of categories has this category_id; add the category or correct the annotation"
            diagnostics.reject(message, Location(path, entry), quote(str(values.get("category_id"))))
        elif len(box) != 4 or min(box[2:]) < 0:
            message = "bbox must be four numbers, [left, top, width, height], with no negative side"
            diagnostics.reject(message, Location(path, entry), quote(str(bbox)))
        else:
            corners, is_crowd = (*box[:2], box[0] + box[2], box[1] + box[3]), values.get("iscrowd") in (1, "1")
            images[image_id].boxes.append(PixelBox(names[category], corners, entry, crowd=is_crowd))
            used.add(category)
    parents = {class_name(values.get("supercategory")) for _, values in categories.values()} - {"none"}
    for category, (_, values) in categories.items():
        if category not in used and values.get("supercategory") == "none" and names[category] in parents:
            del names[category]  # Roboflow lists the project itself as the first category.
    return LabelTable(path, list(images.values()), tuple(names.values()), names)


def _entries(path: Path, root: Entry, key: str, diagnostics: Diagnostics) -> Iterator[tuple[str, Entry]]:
    if not isinstance(entries := root.get(key, []), list):
        raise DarknetError(f"{key} must be a list; export the file again as COCO JSON", path)
    for index, values in enumerate(entries):
        if isinstance(values, dict):
            yield f"{key}[{index}]", values
        else:
            diagnostics.reject("this entry must be an object, in braces", Location(path, f"{key}[{index}]"))


def _by_id(path: Path, root: Entry, key: str, diagnostics: Diagnostics) -> dict[Id, tuple[str, Entry]]:
    found: dict[Id, tuple[str, Entry]] = {}
    for entry, values in _entries(path, root, key, diagnostics):
        if (own_id := _id(values.get("id"))) is None:
            diagnostics.reject("this entry has no id; give it a whole number", Location(path, entry))
        elif own_id in found:
            diagnostics.reject("an earlier entry has this id; change one", Location(path, entry), quote(str(own_id)))
        else:
            found[own_id] = entry, values
    return dict(sorted(found.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _class_names(path: Path, categories: dict[Id, tuple[str, Entry]], diagnostics: Diagnostics) -> dict[Id, str]:
    names = {}
    for category, (entry, values) in categories.items():
        if not (name := class_name(values.get("name"))):
            diagnostics.reject("this category has no name; give it one", Location(path, entry))
        names[category] = name or str(category)
    return names


def _id(value: object) -> Id | None:
    """Normalise an id, because tools write 7, 7.0 or "7", even within one file."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 19 and value == str(int(value)) else value
    return int(value) if isinstance(value, int) or (isinstance(value, float) and value.is_integer()) else None
