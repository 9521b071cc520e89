"""Labelling a detection dataset: numbering the classes of its boxes, and checking and clipping the boxes."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.class_names import Names, declared_names, ids_by_name, model_ids, sorted_names
from darknetpy.data.datasets.files import fold_name
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.label_files import expected_label_paths
from darknetpy.data.datasets.label_reading import read_all_labels
from darknetpy.data.datasets.sample import CocoIds, Sample
from darknetpy.data.images import image_size
from darknetpy.data.output_tag import is_our_output
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.labels.ground_truth import Labels

MAX_UNNAMED_CLASSES = 10_000
# Below this, a box at the edge would have its centre rounded out of the image in float32.
_MIN_SIDE = 1e-6
_ROUNDING = 1e-3  # labels written to three decimals overshoot the edge by less
_ASPECT_TOLERANCE = 1.05  # a resized copy keeps its aspect to within this factor

LabelsByImage = dict[Path, Labels]
Ids = dict[int | str, int]  # from a label's class to the model's


def label_boxes(inventory: Inventory, model_names: Names | None) -> tuple[Names, dict[Path, Sample]]:
    diagnostics = Diagnostics()
    declared = declared_names(inventory, inventory.names_file) if inventory.names_file else None
    labels = read_all_labels(inventory, declared, diagnostics)
    images = _without_our_output(inventory.images, labels, diagnostics)
    _check_stated_sizes(labels, diagnostics)
    names, ids = _classes(inventory, labels, declared, model_names, diagnostics)
    coco_ids = _coco_ids(inventory, ids)
    samples = {
        image: _sample(image, labels.pop(image), ids, coco_ids.get(image), diagnostics)
        if image in labels
        else Sample(image)
        for image in images
    }
    diagnostics.report()
    if not names:
        raise DarknetError("no label file holds an object, and there is no .names file; add labels", inventory.source)
    return names, samples


def _coco_ids(inventory: Inventory, ids: Ids) -> dict[Path, CocoIds]:
    own = {entry.labels.file: entry.categories for entry in inventory.entries.values()}
    by_file = {file: {ids[name]: i for i, name in names.items() if name in ids} for file, names in own.items()}
    return {
        image: CocoIds(entry.image_id, by_file[entry.labels.file], entry.labels.size)
        for image, entry in inventory.entries.items()
        if entry.image_id is not None
    }


def _without_our_output(images: list[Path], labels: LabelsByImage, diagnostics: Diagnostics) -> list[Path]:
    """Drop unlabelled images that we drew boxes on. As background, they would teach the net to miss those objects."""
    drawn = set()
    for image in (image for image in images if image not in labels):
        if is_our_output(image):
            diagnostics.warn("this image was drawn by darknetpy and has no label file, so it is left out", image)
            drawn.add(image)
        else:
            diagnostics.warn(
                "an image without a label file is taken as background", image, f"tried {expected_label_paths(image)}"
            )
    return [image for image in images if image not in drawn]


def _check_stated_sizes(labels: LabelsByImage, diagnostics: Diagnostics) -> None:
    """Warn if a stated size has another aspect ratio than the image, as when a tool ignored the EXIF orientation."""
    message = (
        "the labels state a size of another shape than the upright image's; see that the boxes lie on their objects"
    )
    for image, (file, boxes, size) in labels.items():
        if not (boxes and size):
            continue
        with suppress(DarknetError):  # decoding reports it
            width, height = image_size(image)
            ours, theirs = width * size[1], height * size[0]
            if max(ours, theirs) > _ASPECT_TOLERANCE * min(ours, theirs):
                found = f"{size[0]:g}x{size[1]:g}, but {image.name} is {width}x{height}"
                diagnostics.warn(message, Location(file, boxes[0].line), found)


def _classes(
    inventory: Inventory,
    labels: LabelsByImage,
    declared: Names | None,
    model_names: Names | None,
    diagnostics: Diagnostics,
) -> tuple[Names, Ids]:
    """Return the class names, and the model's id for each class number or class name that the labels use."""
    files = {box.category: file for file, boxes, _ in labels.values() for box in boxes}
    numbers = {category for category in files if isinstance(category, int)}
    named = sorted_names({category for category in files if isinstance(category, str)})
    if declared:
        own = declared
    elif not named:
        own = model_names or _numbers_as_names(inventory, numbers)
    elif not numbers:
        own = named
        _warn_of_similar_names(named, inventory.source, diagnostics)
    elif not (own := model_names or ()):
        remedy = "add a classes.txt that lists the names in the order of the numbers"
        message = f"this file numbers its classes and {files[named[0]]} names them; {remedy}"
        raise DarknetError(message, files[min(numbers)])
    ids = model_ids(own, model_names, inventory.source, numbered=bool(declared))
    known: Ids = {number: model_id for number, model_id in enumerate(ids)}
    known |= {name: ids[i] for name, i in zip(own + named, ids_by_name(own + named, own), strict=True) if i is not None}
    where = inventory.names_file or "the names"
    remedy = f"correct the label or add the class to {where}"
    if 0 not in numbers:
        remedy = "no label uses 0, so the ids may start at 1: subtract 1 from each"
    for file, boxes, _ in labels.values():
        for box in (box for box in boxes if box.category not in known):
            if isinstance(box.category, int):
                message = f"the id is outside the allowed range 0..{len(ids) - 1}; {remedy}"
                diagnostics.reject(message, Location(file, box.line), f"class {box.category}")
            else:
                message = f"this class is not in {where}; add it there or correct the label"
                diagnostics.reject(message, Location(file, box.line), quote(box.category))
    return model_names or own, known


def _numbers_as_names(inventory: Inventory, used: set[int]) -> Names:
    count = inventory.classes or min(max(used, default=-1) + 1, MAX_UNNAMED_CLASSES)
    if count:
        doubt = "" if 0 in used or inventory.classes else "; no label uses 0, so check that the ids do not start at 1"
        warn(f"there is no .names file, so the classes are named 0 to {count - 1}{doubt}", inventory.source)
    return tuple(str(index) for index in range(count))


def _warn_of_similar_names(names: Names, source: Path, diagnostics: Diagnostics) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(fold_name(name), name)) != name:
            message = "these are taken as two classes; to merge them, list each class once in a .names file"
            diagnostics.warn(message, source, f"{quote(first)} and {quote(name)}")


def _sample(image: Path, labels: Labels, ids: Ids, coco: CocoIds | None, diagnostics: Diagnostics) -> Sample:
    rows, difficult, crowds, dropped, seen = [], [], [], [], set()
    for box in (box for box in labels.boxes if box.category in ids):
        where = Location(labels.file, box.line)
        (x, w), (y, h) = _clip(box.x, box.w), _clip(box.y, box.h)
        if not (w >= _MIN_SIDE and h >= _MIN_SIDE):
            diagnostics.warn("a box with no width or height inside the image is dropped", where)
            dropped.append(ids[box.category])
            continue
        if max(box.w - w, box.h - h) > _ROUNDING:
            diagnostics.warn("a box that reaches outside the image is clipped to it", where)
        if (row := (ids[box.category], x, y, w, h)) in seen:
            diagnostics.warn("this box repeats an earlier one, and counts twice; remove it", where)
        seen.add(row)
        if box.crowd:
            crowds.append(row)
        else:
            rows.append(row)
            difficult.append(box.difficult)
    regions = {"crowds": np.array(crowds, np.float32)} if crowds else {}
    boxes = np.array(rows, np.float32) if rows else np.zeros((0, 5), np.float32)
    return Sample(image, boxes, np.array(difficult, bool), None, None, dropped=tuple(dropped), coco=coco, **regions)


def _clip(centre: float, size: float) -> tuple[float, float]:
    low, high = max(centre - size / 2, 0), min(centre + size / 2, 1)
    return (low + high) / 2, high - low
