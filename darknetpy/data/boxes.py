"""Finding, reading and checking the boxes of a detection set."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from darknetpy.data.images import image_size, read_image
from darknetpy.data.label_files import find_label, orphans, tried_for
from darknetpy.data.layouts import Layout
from darknetpy.data.marks import is_drawn
from darknetpy.data.naming import Names, declared_names, ids_by_name, loosely, model_ids, sorted_names
from darknetpy.data.sample import CocoIds, Sample
from darknetpy.errors import DarknetError, log, place
from darknetpy.formats.faults import Faults, quote, report_each
from darknetpy.formats.labels import Labels, count_labels, read_labels
from darknetpy.formats.voc import count_objects, read_annotation

UNNAMED_CLASS_LIMIT = 10_000
# Below this, a box at the edge would have its centre rounded out of the image in float32.
_SMALLEST_SIDE = 1e-6
_ROUNDING = 1e-3  # labels written to three decimals overshoot the edge by less
_SAME_SHAPE = 1.05  # a resized copy keeps its aspect to within this factor

LabelsByImage = dict[Path, Labels]
Ids = dict[int | str, int]  # from a label's class to the model's


def label_boxes(layout: Layout, model_names: Names | None) -> tuple[Names, dict[Path, Sample]]:
    faults = Faults()
    images = layout.images
    if layout.coco:
        labels, is_named = {image: layout.coco[image].labels for image in images}, True
    else:
        suffix, files = _label_files(layout, images)
        images = _without_drawn_copies(images, files, suffix, faults)
        _note_unpaired(files, suffix, faults)
        labels, is_named = _read_all(files, layout.keypoints, faults), suffix == ".xml"
    _note_other_shapes(labels, faults)
    names, ids = (_named_classes if is_named else _numbered_classes)(layout, labels, model_names, faults)
    coco_ids = _coco_ids(layout, ids)
    samples = {
        image: _sample(image, labels.pop(image), ids, coco_ids.get(image), faults) if image in labels else Sample(image)
        for image in images
    }
    faults.report()
    if not names:
        raise DarknetError(f"{layout.source}: no label file holds an object, and there is no .names file; add labels")
    return names, samples


def _coco_ids(layout: Layout, ids: Ids) -> dict[Path, CocoIds]:
    own = {entry.labels.file: entry.categories for entry in layout.coco.values()}
    by_file = {file: {ids[name]: number for number, name in names.items()} for file, names in own.items()}
    return {image: CocoIds(e.image_id, by_file[e.labels.file], e.size) for image, e in layout.coco.items()}


def _label_files(layout: Layout, images: list[Path]) -> tuple[str, dict[Path, Path]]:
    """The kind of label that most images have, and each one's file. In a tie, XML wins where text would lack names."""
    found = {}
    for suffix in (".txt", ".xml") if layout.names_file or layout.classes else (".xml", ".txt"):
        found[suffix] = {image: file for image in images if (file := find_label(image, suffix))}
        if len(found[suffix]) == len(images):
            break
    suffix, files = max(found.items(), key=lambda kind: len(kind[1]))
    if not files:
        raise DarknetError(
            f"{layout.source}: none of the {len(images)} images has a label file; tried {tried_for(images[0], '.txt')} "
            "as well as Pascal VOC XML and COCO JSON. A detector needs a line `class x y w h` for each object"
        )
    return suffix, files


def _without_drawn_copies(images: list[Path], files: dict[Path, Path], suffix: str, faults: Faults) -> list[Path]:
    """As background, a copy with boxes drawn on it would teach the net to miss those very objects."""
    drawn = set()
    for image in (image for image in images if image not in files):
        if is_drawn(image):
            faults.warn("this picture was drawn by darknetpy and has no label file, so it is left out", image)
            drawn.add(image)
        else:
            fault = "an image without a label file is taken as background"
            faults.warn(fault, image, f"tried {tried_for(image, suffix)}")
    return [image for image in images if image not in drawn]


def _note_unpaired(files: dict[Path, Path], suffix: str, faults: Faults) -> None:
    owners: dict[Path, Path] = {}
    for image, file in files.items():
        if (first := owners.setdefault(file, image)) != image:
            faults.warn("two images share this label file; rename or remove one", file, f"{first.name}, {image.name}")
    counts = {}
    for file in orphans(files, suffix):
        with suppress(DarknetError):  # it is no label file
            counts[file] = count_objects(file) if suffix == ".xml" else count_labels(file)
    fault = f"there is no image for this label file, so {sum(counts.values())} box(es) are left out; add the image"
    for file in filter(counts.get, counts):
        faults.warn(fault, file)


def _note_other_shapes(labels: LabelsByImage, faults: Faults) -> None:
    """Some labelling tools ignore EXIF orientation, and their boxes then lie across the upright image."""
    fault = "the labels state a size of another shape than the upright image's; see that the boxes lie on their objects"
    for image, (file, boxes, size) in labels.items():
        if not (boxes and size):
            continue
        with suppress(DarknetError):  # decoding reports it
            width, height = image_size(image)
            ours, theirs = width * size[1], height * size[0]
            if max(ours, theirs) > _SAME_SHAPE * min(ours, theirs):
                found = f"{size[0]:g}x{size[1]:g}, but {image.name} is {width}x{height}"
                faults.warn(fault, place(file, boxes[0].line), found)


def _read_all(files: dict[Path, Path], keypoints: bool, faults: Faults) -> LabelsByImage:
    labels, errors = {}, []
    for image, file in files.items():
        try:
            labels[image] = _read(file, image, keypoints, faults)
        except DarknetError as error:
            errors.append(str(error))
    report_each(f"{len(errors)} label file(s) cannot be read", errors, fatal=True)
    return labels


def _read(file: Path, image: Path, keypoints: bool, faults: Faults) -> Labels:
    def decoded_size() -> tuple[int, int]:
        height, width, _ = read_image(image).shape
        return width, height

    if file.suffix.lower() == ".xml":
        return read_annotation(file, faults, decoded_size)
    return Labels(file, read_labels(file, faults, keypoints=keypoints))


def _numbered_classes(
    layout: Layout, labels: LabelsByImage, model_names: Names | None, faults: Faults
) -> tuple[Names, Ids]:
    used = {int(box.category) for _, boxes, _ in labels.values() for box in boxes}
    if layout.names_file:
        own = declared_names(layout, layout.names_file)
        ids = model_ids(own, model_names, layout.source, numbered=True)
    else:
        own = model_names or _invented_names(layout, used)
        ids = list(range(len(own)))
    remedy = f"correct the label or add the class to {layout.names_file or 'the names'}"
    if 0 not in used:
        remedy = "no label uses 0, so the ids may start at 1: subtract 1 from each"
    for file, boxes, _ in labels.values():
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
    layout: Layout, labels: LabelsByImage, model_names: Names | None, faults: Faults
) -> tuple[Names, Ids]:
    found = sorted_names({str(box.category) for _, boxes, _ in labels.values() for box in boxes})
    own = declared_names(layout, layout.names_file) if layout.names_file else found
    if not layout.names_file:
        _warn_of_near_twins(found, layout.source, faults)
    ids = model_ids(own, model_names, layout.source, numbered=layout.names_file is not None)
    known: Ids = {
        name: ids[i] for name, i in zip(own + found, ids_by_name(own + found, own), strict=True) if i is not None
    }
    for file, boxes, _ in labels.values():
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


def _sample(image: Path, labels: Labels, ids: Ids, coco: CocoIds | None, faults: Faults) -> Sample:
    rows, difficult, crowds, dropped, seen = [], [], [], [], set()
    for box in (box for box in labels.boxes if box.category in ids):
        (x, w), (y, h) = _clip(box.x, box.w), _clip(box.y, box.h)
        if not (w >= _SMALLEST_SIDE and h >= _SMALLEST_SIDE):
            faults.warn("a box with no width or height inside the image is dropped", place(labels.file, box.line))
            dropped.append(ids[box.category])
            continue
        if max(box.w - w, box.h - h) > _ROUNDING:
            faults.warn("a box that reaches outside the image is clipped to it", place(labels.file, box.line))
        if (row := (ids[box.category], x, y, w, h)) in seen:
            faults.warn("this box repeats an earlier one, and counts twice; remove it", place(labels.file, box.line))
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
