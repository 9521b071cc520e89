"""Finding, reading and checking the boxes of a detection set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknetpy.data.images import read_image
from darknetpy.data.layouts import Layout
from darknetpy.data.naming import Names, declared_names, ids_by_name, loosely, model_ids, sorted_names
from darknetpy.data.sample import Sample
from darknetpy.data.scan import is_file
from darknetpy.errors import DarknetError, log, place
from darknetpy.formats.faults import PLACES_SHOWN, Faults, quote
from darknetpy.formats.labels import Box, read_labels
from darknetpy.formats.voc import read_annotation

UNNAMED_CLASS_LIMIT = 10_000
# Below this, a box at the edge would have its centre rounded out of the image in float32.
_SMALLEST_SIDE = 1e-6
_LABEL_FOLDERS = {".txt": ("labels",), ".xml": ("Annotations", "annotations", "labels")}

Labels = dict[Path, list[Box]]  # by label file


def label_boxes(layout: Layout, model_names: Names | None) -> tuple[Names, dict[Path, Sample]]:
    faults = Faults()
    images = layout.images
    suffix, files = _label_files(layout, images, faults)
    labels = _read_all(files, faults)
    identify = _named_classes if suffix == ".xml" else _numbered_classes
    names, ids = identify(layout, labels, model_names, faults)
    samples = {image: Sample(image) for image in images}
    for image, file in files.items():
        samples[image] = _sample(image, file, [box for box in labels[file] if box.category in ids], ids, faults)
    faults.report()
    if not names:
        raise DarknetError(f"{layout.source}: no label file holds an object, and there is no .names file; add labels")
    return names, samples


def find_label(image: Path, suffix: str) -> Path | None:
    return next(filter(is_file, _candidates(image, suffix)), None)


def _candidates(image: Path, suffix: str) -> Iterator[Path]:
    """Beside the image, then with the last folder named `images` swapped for that of the labels."""
    yield image.with_suffix(suffix)
    folders = image.parts[:-1]
    if at := max((index for index, name in enumerate(folders) if name in ("images", "JPEGImages")), default=0):
        for swapped in _LABEL_FOLDERS[suffix]:
            yield Path(*folders[:at], swapped, *folders[at + 1 :], image.stem + suffix)
    yield image.with_suffix(suffix.upper())


def _label_files(layout: Layout, images: list[Path], faults: Faults) -> tuple[str, dict[Path, Path]]:
    """The kind of label that most images have, and each one's file. In a tie, XML wins where text would lack names."""
    found = {}
    for suffix in (".txt", ".xml") if layout.names_file or layout.classes else (".xml", ".txt"):
        found[suffix] = {image: file for image in images if (file := find_label(image, suffix))}
        if len(found[suffix]) == len(images):
            break
    suffix, files = max(found.items(), key=lambda kind: len(kind[1]))
    if not files:
        raise DarknetError(
            f"{layout.source}: none of the {len(images)} images has a label file; tried {_tried(images[0], '.txt')} "
            "and Pascal VOC XML. A detector needs a line `class x y w h` for each object"
        )
    for image in images:
        if image not in files:
            faults.warn("an image without a label file is taken as background", image, f"tried {_tried(image, suffix)}")
    return suffix, files


def _tried(image: Path, suffix: str) -> str:
    return " and ".join([str(path) for path in _candidates(image, suffix) if path.suffix == suffix][:2])


def _read_all(files: dict[Path, Path], faults: Faults) -> Labels:
    labels, errors = {}, []
    for image, file in files.items():
        try:
            labels[file] = _read(file, image, faults)
        except DarknetError as error:
            errors.append(str(error))
    if errors:
        raise DarknetError("\n".join([f"{len(errors)} label file(s) cannot be read", *errors[:PLACES_SHOWN]]))
    return labels


def _read(file: Path, image: Path, faults: Faults) -> list[Box]:
    def image_size() -> tuple[int, int]:
        height, width, _ = read_image(image).shape
        return width, height

    return read_annotation(file, faults, image_size) if file.suffix.lower() == ".xml" else read_labels(file, faults)


def _numbered_classes(
    layout: Layout, labels: Labels, model_names: Names | None, faults: Faults
) -> tuple[Names, dict[int | str, int]]:
    used = {int(box.category) for boxes in labels.values() for box in boxes}
    if layout.names_file:
        own = declared_names(layout, layout.names_file)
        ids = model_ids(own, model_names, layout.source, numbered=True)
    else:
        own = model_names or _invented_names(layout, used)
        ids = list(range(len(own)))
    remedy = f"correct the label or add the class to {layout.names_file or 'the names'}"
    if 0 not in used:
        remedy = "no label uses 0, so the ids may start at 1: subtract 1 from each"
    for file, boxes in labels.items():
        for box in boxes:
            if int(box.category) >= len(ids):
                fault = f"the id is outside the allowed range 0..{len(ids) - 1}; {remedy}"
                faults.reject(fault, place(file, box.line), f"class {box.category}")
    return model_names or own, {own_id: model_id for own_id, model_id in enumerate(ids)}


def _invented_names(layout: Layout, used: set[int]) -> Names:
    count = layout.classes or min(max(used, default=-1) + 1, UNNAMED_CLASS_LIMIT)
    if count:
        doubt = "" if 0 in used or layout.classes else "; no label uses 0, so check that the ids do not start at 1"
        log.warning(f"{layout.source}: there is no .names file, so the classes are named 0 to {count - 1}{doubt}")
    return tuple(str(index) for index in range(count))


def _named_classes(
    layout: Layout, labels: Labels, model_names: Names | None, faults: Faults
) -> tuple[Names, dict[int | str, int]]:
    found = sorted_names({str(box.category) for boxes in labels.values() for box in boxes})
    own = declared_names(layout, layout.names_file) if layout.names_file else found
    if not layout.names_file:
        _warn_of_near_twins(found, layout.source, faults)
    ids = model_ids(own, model_names, layout.source, numbered=layout.names_file is not None)
    known: dict[int | str, int] = {
        name: ids[index] for name, index in zip(found, ids_by_name(found, own), strict=True) if index is not None
    }
    for file, boxes in labels.items():
        for box in boxes:
            if box.category not in known:
                fault = f"this class is not in {layout.names_file}; add it there or correct the label"
                faults.reject(fault, place(file, box.line), quote(str(box.category)))
    return model_names or own, known


def _warn_of_near_twins(names: Names, source: Path, faults: Faults) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(loosely(name), name)) != name:
            fault = "these are taken as two classes; to merge them, list each class once in a .names file"
            faults.warn(fault, source, f"{quote(first)} and {quote(name)}")


def _sample(image: Path, file: Path, boxes: list[Box], ids: dict[int | str, int], faults: Faults) -> Sample:
    rows, difficult = [], []
    for box in boxes:
        (x, w), (y, h) = _clip(box.x, box.w), _clip(box.y, box.h)
        if w >= _SMALLEST_SIDE and h >= _SMALLEST_SIDE:
            rows.append((ids[box.category], x, y, w, h))
            difficult.append(box.difficult)
        else:
            faults.warn("a box with no width or height inside the image is dropped", place(file, box.line))
    return Sample(image, np.array(rows, np.float32).reshape(-1, 5), np.array(difficult, bool))


def _clip(centre: float, size: float) -> tuple[float, float]:
    low, high = max(centre - size / 2, 0), min(centre + size / 2, 1)
    return (low + high) / 2, high - low
