"""COCO JSON: one file lists a split's images, its categories, and its boxes in pixels."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from darknetpy.errors import DarknetError, place
from darknetpy.formats.faults import Faults, quote
from darknetpy.formats.files import read_text

LIMIT_MB = 1024

Id = int | str
Entry = dict[str, Any]


class Annotation(NamedTuple):
    category: Id
    bbox: tuple[float, ...]  # left, top, width, height
    is_crowd: bool
    entry: str  # such as annotations[12]; most of these files are one long line


@dataclass(frozen=True)
class Image:
    id: Id
    file_name: str
    size: tuple[float, float] | None
    entry: str
    annotations: list[Annotation] = field(default_factory=list)


@dataclass(frozen=True)
class CocoFile:
    path: Path
    categories: dict[Id, str]  # in the order of their ids
    images: list[Image]


def read_coco(path: Path, faults: Faults) -> CocoFile | None:
    """None for JSON of another kind. Bad entries are rejected through `faults`."""
    root = _parse(path)
    if not (isinstance(root, dict) and "images" in root and "categories" in root):
        return None
    categories, images = _by_id(path, root, "categories", faults), {}
    for own_id, (entry, values) in _by_id(path, root, "images", faults).items():
        name, size = values.get("file_name"), _numbers([values.get("width"), values.get("height")])
        if isinstance(name, str) and name.strip():
            stated = (size[0], size[1]) if size and min(size) > 0 else None
            images[own_id] = Image(own_id, name.strip(), stated, entry)
        else:
            faults.reject("this image has no file_name; give it one", place(path, entry))
    for entry, values in _entries(path, root, "annotations", faults):
        image_id, category, bbox = _id(values.get("image_id")), _id(values.get("category_id")), values.get("bbox")
        numbers = _numbers(bbox)
        if image_id is None or image_id not in images:
            fault = "no entry of images has this image_id; add the image or remove the annotation"
            faults.reject(fault, place(path, entry), quote(str(values.get("image_id"))))
        elif category is None or category not in categories:
            fault = "no entry of categories has this category_id; add the category or correct the annotation"
            faults.reject(fault, place(path, entry), quote(str(values.get("category_id"))))
        elif len(numbers) != 4 or min(numbers[2:]) < 0:
            fault = "bbox must be four numbers, [left, top, width, height], with no negative side"
            faults.reject(fault, place(path, entry), quote(str(bbox)))
        else:
            is_crowd = values.get("iscrowd") in (1, "1")
            images[image_id].annotations.append(Annotation(category, numbers, is_crowd, entry))
    used = {annotation.category for image in images.values() for annotation in image.annotations}
    return CocoFile(path, _class_names(path, categories, used, faults), list(images.values()))


def _parse(path: Path) -> object:
    def without_outline(entry: Entry) -> Entry:
        entry.pop("segmentation", None)  # nine tenths of the memory
        return entry

    try:
        return json.loads(read_text(path, "COCO JSON", LIMIT_MB), object_hook=without_outline)
    except json.JSONDecodeError as error:
        raise DarknetError(
            f"{place(path, error.lineno)}: bad JSON at column {error.colno}: {error.msg}; correct it or export it again"
        ) from None
    except (RecursionError, ValueError):
        raise DarknetError(f"{path}: the JSON is nested too deeply, or a number is too long; export it again") from None


def _entries(path: Path, root: Entry, key: str, faults: Faults) -> Iterator[tuple[str, Entry]]:
    if not isinstance(entries := root.get(key, []), list):
        raise DarknetError(f"{path}: {key} must be a list; export the file again as COCO JSON")
    for index, values in enumerate(entries):
        if isinstance(values, dict):
            yield f"{key}[{index}]", values
        else:
            faults.reject("this entry must be an object, in braces", place(path, f"{key}[{index}]"))


def _by_id(path: Path, root: Entry, key: str, faults: Faults) -> dict[Id, tuple[str, Entry]]:
    found: dict[Id, tuple[str, Entry]] = {}
    for entry, values in _entries(path, root, key, faults):
        if (own_id := _id(values.get("id"))) is None:
            faults.reject("this entry has no id; give it a whole number", place(path, entry))
        elif own_id in found:
            faults.reject("an earlier entry has this id; give each its own", place(path, entry), quote(str(own_id)))
        else:
            found[own_id] = entry, values
    return dict(sorted(found.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _class_names(path: Path, categories: dict[Id, tuple[str, Entry]], used: set[Id], faults: Faults) -> dict[Id, str]:
    parents = {str(values.get("supercategory")) for _, values in categories.values()}
    names = {}
    for category, (entry, values) in categories.items():
        name = values.get("name")
        if not (isinstance(name, str | int) and (name := " ".join(str(name).split()))):
            faults.reject("this category has no name; give it one", place(path, entry))
            name = str(category)
        # Roboflow lists the project itself as the first category.
        if category in used or not (values.get("supercategory") == "none" and name in parents - {"none"}):
            names[category] = name
    return names


def _id(value: object) -> Id | None:
    """Tools disagree on 7, 7.0 and "7", even within one file."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 19 and value == str(int(value)) else value
    return int(value) if isinstance(value, int) or (isinstance(value, float) and value.is_integer()) else None


def _numbers(values: object) -> tuple[float, ...]:
    """Empty unless all are finite numbers."""
    try:
        numbers = tuple(map(float, values)) if isinstance(values, list) else ()
    except (TypeError, ValueError, OverflowError):
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()
