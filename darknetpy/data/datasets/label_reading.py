"""Reading each image's labels with the reader for their format, and choosing where an image has several files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.class_names import Names
from darknetpy.data.datasets.files import fold_name
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.label_files import expected_label_paths
from darknetpy.data.datasets.unread import report_unread
from darknetpy.data.images import image_size
from darknetpy.diagnostics import Diagnostics, collecting, report_each
from darknetpy.errors import DarknetError
from darknetpy.formats.files import read_text
from darknetpy.formats.labels.createml import read_createml
from darknetpy.formats.labels.darknet import parse_labels
from darknetpy.formats.labels.ground_truth import LIMIT_MB, Box, Labels, in_fractions
from darknetpy.formats.labels.labelme import read_labelme
from darknetpy.formats.labels.open_images import read_open_images
from darknetpy.formats.labels.parsing import read_json
from darknetpy.formats.labels.voc import read_annotation

_BOX_TOLERANCE = 0.02  # as a fraction of the image; converters round, and may start a box a pixel apart


def read_all_labels(inventory: Inventory, names: Names | None, diagnostics: Diagnostics) -> dict[Path, Labels]:
    sources = {image: files for image in inventory.images if (files := _files_of(inventory, image))}
    # Text labels have only class numbers, so formats with class names are preferred if nothing names the numbers.
    has_names = inventory.classes or (names and not any(inventory.names_file in files for files in sources.values()))
    is_text_last = not has_names and not any(all(map(_is_text, files)) for files in sources.values())
    ids = {} if is_text_last else {fold_name(name): number for number, name in enumerate(names or ())}
    labels, errors = {}, []
    owners: dict[Path, Path] = {}
    for image, files in sources.items():
        first, *others = sorted(files, key=lambda file: _is_text(file) == is_text_last)
        read = partial(_read, inventory, image)
        try:
            labels[image] = read(first, diagnostics)
        except DarknetError as error:
            errors.append(DarknetError(error.message, error.where))  # the traceback would keep the whole file alive
            continue
        for other in others:
            _compare(labels[image], other, read, ids, inventory.is_described, diagnostics)
        if first in inventory.label_files.get(image, ()) and (owner := owners.setdefault(first, image)) != image:
            diagnostics.warn("two images share this label file; rename one", first, f"{owner.name}, {image.name}")
    report_each(f"{len(errors)} label file(s) cannot be read", errors, fatal=True)
    report_unread(inventory, [image for image in inventory.images if image not in sources], diagnostics)
    if not sources:
        diagnostics.report()
        raise DarknetError(
            f"none of the {len(inventory.images)} images has a label file; tried "
            f"{expected_label_paths(inventory.images[0])} as well as XML and JSON. "
            "A detector needs a line `class x y w h` for each object",
            inventory.source,
        )
    return labels


def _files_of(inventory: Inventory, image: Path) -> list[Path]:
    entry = inventory.entries.get(image)
    return inventory.label_files.get(image, []) + ([entry.labels.file] if entry else [])


def _is_text(file: Path) -> bool:
    return file.suffix.lower() == ".txt"


def _read(inventory: Inventory, image: Path, file: Path, diagnostics: Diagnostics) -> Labels:
    size = partial(image_size, image)
    if image in inventory.entries and file == inventory.entries[image].labels.file:
        return inventory.entries[image].labels
    if file.suffix.lower() == ".xml":
        return read_annotation(file, diagnostics, size)
    if _is_text(file):
        text = read_text(file, "label", LIMIT_MB)
        named = read_open_images(file, text, diagnostics, size)
        return named or Labels(file, parse_labels(file, text, diagnostics, keypoints=inventory.keypoints))
    root = read_json(file)
    if (table := read_createml(file, root, diagnostics)) and len(table.images) == 1:  # as labelImg saves it
        return in_fractions(file, table.images[0].boxes, None, size, diagnostics)
    if labels := read_labelme(file, root, diagnostics, size):
        return labels
    raise DarknetError("this is neither LabelMe's nor Create ML's JSON for one image; export it as either", file)


def _compare(
    used: Labels,
    other: Path,
    read: Callable[[Path, Diagnostics], Labels],
    ids: dict[str, int],
    is_described: bool,
    diagnostics: Diagnostics,
) -> None:
    """Report an image's second label file if its boxes differ, since only the user knows which file is right."""
    boxes = None
    with collecting():  # A file that is only compared is not reported on.
        boxes = read(other, Diagnostics()).boxes
    if boxes is None:
        diagnostics.warn("this file cannot be read as labels, so the image's other one is used", other, str(used.file))
        return
    if _covers(used.boxes, boxes, ids) and _covers(boxes, used.boxes, ids):
        return
    if is_described or used.file.suffix.lower() == other.suffix.lower() == ".txt":
        diagnostics.warn("these two files give one image different boxes, and the first is used", used.file, str(other))
    else:
        message = "these two files give one image different boxes; remove one, or give a .data file to use the .txt"
        diagnostics.reject(message, used.file, str(other))


def _covers(boxes: list[Box], others: list[Box], ids: dict[str, int]) -> bool:
    """Tell whether each box is among `others`, except crowds and difficult or empty boxes, which converters drop."""

    def rows(each: list[Box]) -> np.ndarray:
        classes = [ids.get(fold_name(b.category), -1) if isinstance(b.category, str) else b.category for b in each]
        corners = [(b.x - b.w / 2, b.y - b.h / 2, b.x + b.w / 2, b.y + b.h / 2) for b in each]
        return np.column_stack([np.clip(np.reshape(corners, (-1, 4)), 0, 1), np.array(classes, float) * bool(ids)])

    theirs = rows(others)
    needed = rows([box for box in boxes if not (box.crowd or box.difficult) and box.w and box.h])
    return all((np.abs(theirs - row).max(axis=1) <= _BOX_TOLERANCE).any() for row in needed)
