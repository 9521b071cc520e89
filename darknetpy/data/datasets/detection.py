"""Labelling a detection dataset: choosing each image's labels, and checking and clipping their boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.class_names import Names
from darknetpy.data.datasets.files import folders_of
from darknetpy.data.datasets.label_classes import UNKNOWN, Numbering
from darknetpy.data.datasets.label_geometry import (
    BOX,
    CROWD,
    DIFFICULT,
    LINE,
    is_for_a_turned_copy,
    rows_of,
    scale_to_fractions,
)
from darknetpy.data.datasets.layouts.base import LabelSources, Layout, Search
from darknetpy.data.datasets.parsed_labels import Header, Labels, parse_label_files, report_remarks
from darknetpy.data.datasets.sample import CocoIds, LabelOrigin, Sample
from darknetpy.diagnostics import Diagnostics, collecting, report_each
from darknetpy.errors import DarknetError

# Below this, a box at the edge would have its centre rounded out of the image in float32.
_MIN_SIDE = 1e-6
_ROUNDING = 1e-3  # labels written to three decimals overshoot the edge by less
_BOX_TOLERANCE = 0.02  # as a fraction of the image; converters round, and may start a box a pixel apart

Pairs = Sequence[tuple[Path, Labels]]  # images with their labels


def label_boxes(
    search: Search, layout: Layout, sources: LabelSources, images: Sequence[Path], model_names: Names | None
) -> tuple[Names, dict[Path, Sample]]:
    """Return the class names of the whole dataset, and a sample for each of `images` that has usable labels."""
    diagnostics = search.diagnostics
    chosen, seconds, are_numbers_named = _choose_labels(layout, sources, diagnostics)
    numbering = Numbering(layout, list(chosen.values()), model_names, diagnostics)
    pairs = [(image, chosen[image]) for image in images if image in chosen]
    for image, labels in pairs:
        if labels.size and is_for_a_turned_copy(labels, search.facts[image]):
            message = "the labels are for this image turned on its side, so it is left out; label it again"
            diagnostics.warn(message, image, str(labels.file))
            del chosen[image]
    pairs = [pair for pair in pairs if pair[0] in chosen]
    samples = {sample.image: sample for sample in _samples(search, pairs, numbering, diagnostics)}
    _add_coco_ids(samples, sources, numbering)
    seconds = [pair for pair in seconds if pair[0] in samples]
    with collecting():  # A file that is only compared is not reported on.
        others = _samples(search, seconds, numbering, Diagnostics(), compares_classes=are_numbers_named)
    for (image, labels), other in zip(seconds, others, strict=True):
        if not _agree(samples[image], other, are_numbers_named):
            _report_disagreement(chosen[image].file, labels.file, layout, diagnostics)
    if not numbering.names:
        diagnostics.report()
        raise DarknetError("no label file holds an object, and there is no .names file; add labels", layout.source)
    return numbering.names, samples


def _choose_labels(
    layout: Layout, sources: LabelSources, diagnostics: Diagnostics
) -> tuple[dict[Path, Labels], Pairs, bool]:
    """Return each image's labels, the further ones that some have, and whether anything names Darknet's class ids."""
    files = list(dict.fromkeys(file for own in sources.files.values() for file in own))
    folders = folders_of(files)
    poses = {folder for folder in set(folders) if (names := layout.names.of(folder)) and names.keypoints}
    parsed = parse_label_files(
        [file for file, folder in zip(files, folders, strict=True) if folder not in poses], False
    )
    parsed |= parse_label_files([file for file, folder in zip(files, folders, strict=True) if folder in poses], True)
    found = {image: [(file, parsed[file]) for file in own] for image, own in sources.files.items()}
    for image, entry in sources.tables.entries.items():
        found.setdefault(image, []).append((entry.file, entry))
    # Text labels have only class numbers, so formats with class names are preferred if nothing names the numbers.
    has_names = any(each.classes for each in layout.descriptions) or any(
        each.path not in sources.tables.headers for each in layout.names
    )
    is_text_first = has_names or any(all(_is_text(file) for file, _ in own) for own in found.values())
    chosen, seconds, errors, owners = {}, [], [], dict[Path, Path]()
    for image, own in found.items():
        (file, labels), *others = sorted(own, key=lambda pair: _is_text(pair[0]) != is_text_first) if own[1:] else own
        if isinstance(labels, DarknetError):
            errors.append(labels)
            labels = Labels(file, Header(), b"")  # `check` goes on
        chosen[image] = labels
        if file in parsed:
            report_remarks(file, labels.header, diagnostics)
            if (owner := owners.setdefault(file, image)) is not image:
                diagnostics.warn("two images share this label file; rename one", file, f"{owner.name}, {image.name}")
        for other_file, other in others:
            if isinstance(other, DarknetError):
                message = "this file cannot be read as labels, so the image's other one is used"
                diagnostics.warn(message, other_file, str(file))
            else:
                seconds.append((image, other))
    report_each(f"{len(errors)} label file(s) cannot be read", errors, fatal=True)
    return chosen, seconds, is_text_first and bool(layout.names)


def _is_text(file: Path) -> bool:
    return file.name[-4:].lower() == ".txt"


@np.errstate(all="ignore")  # A box whose numbers overflow is dropped.
def _samples(
    search: Search, pairs: Pairs, numbering: Numbering, diagnostics: Diagnostics, compares_classes: bool = True
) -> list[Sample]:
    labels, facts = [each for _, each in pairs], [search.facts[image] for image, _ in pairs]
    rows, owner = rows_of(labels)
    scale_to_fractions(rows, owner, labels, facts, diagnostics)
    classes = numbering.classes(rows, owner, labels) if compares_classes else np.zeros(len(rows), np.intp)
    centres, sides = np.hsplit(rows[:, BOX], 2)
    low, high = np.maximum(centres - sides / 2, 0), np.minimum(centres + sides / 2, 1)
    boxes = np.column_stack([classes, (low + high) / 2, high - low])
    is_known = classes != UNKNOWN
    has_area = (high - low >= _MIN_SIDE).all(axis=1) & is_known
    for index in np.flatnonzero(~is_known):
        numbering.reject(rows[index], labels[owner[index]])
    is_readable = np.array([not each.error for each in facts], bool)[owner]
    for message, is_concerned in (
        ("a box with no width or height inside the image is dropped", is_known & ~has_area),
        (
            "a box that reaches outside the image is clipped to it",
            has_area & (sides - (high - low) > _ROUNDING).any(axis=1),
        ),
        ("this box repeats an earlier one, and counts twice; remove it", has_area & _is_repeat(owner, boxes)),
    ):
        for index in np.flatnonzero(is_concerned & is_readable):
            diagnostics.warn(message, labels[owner[index]].where(rows[index, LINE]))
    is_crowd, boxes = has_area & (rows[:, CROWD] > 0), boxes.astype(np.float32)
    is_plain = has_area & ~is_crowd
    plain, difficult, lines = boxes[is_plain], rows[is_plain, DIFFICULT] > 0, rows[is_plain, LINE].astype(np.int32)
    ends = np.searchsorted(owner[is_plain], np.arange(len(pairs) + 1)).tolist()
    samples = [
        Sample(image, plain[start:end], difficult[start:end], facts=its, origin=_origin(own, lines[start:end]))
        for (image, own), its, start, end in zip(pairs, facts, ends, ends[1:], strict=False)
    ]
    for index in np.flatnonzero(is_crowd):
        samples[owner[index]].crowds = np.vstack([samples[owner[index]].crowds, boxes[index]])
    for index in np.flatnonzero(is_known & ~has_area):
        samples[owner[index]].dropped += (int(classes[index]),)
    return samples


def _origin(labels: Labels, lines: np.ndarray) -> LabelOrigin:
    header = labels.header
    return LabelOrigin(
        labels.file, lines, header.list_name, labels.line if labels.file_name else None, header.names is not None
    )


def _is_repeat(owner: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    rows = np.column_stack([owner, boxes])
    first = np.unique(rows.view(f"V{rows.itemsize * rows.shape[1]}"), return_index=True)[1]
    return np.isin(np.arange(len(rows)), first, invert=True)


def _add_coco_ids(samples: dict[Path, Sample], sources: LabelSources, numbering: Numbering) -> None:
    categories = {}
    for file, header in sources.tables.headers.items():
        ids = numbering.ids_of([name for _, name in header.categories])
        categories[file] = {i: own for i, (own, _) in zip(ids, header.categories, strict=True) if i != UNKNOWN}
    for image, entry in sources.tables.entries.items():
        if entry.id is not None and image in samples:
            samples[image].coco = CocoIds(entry.id, categories[entry.file], entry.size)


def _agree(first: Sample, second: Sample, by_class: bool) -> bool:
    """Tell whether each has the other's boxes, except for crowds and difficult ones, which converters drop."""

    def corners(boxes: np.ndarray) -> np.ndarray:
        return np.hstack([boxes[:, :1] * by_class, boxes[:, 1:3] - boxes[:, 3:] / 2, boxes[:, 1:3] + boxes[:, 3:] / 2])

    def covers(sample: Sample, other: Sample) -> bool:
        needed, found = corners(sample.boxes[~sample.difficult]), corners(np.vstack([other.boxes, other.crowds]))
        return all((np.abs(found - row).max(axis=1) <= _BOX_TOLERANCE).any() for row in needed)

    is_same = first.boxes.shape == second.boxes.shape and (abs(first.boxes - second.boxes) < _BOX_TOLERANCE / 2).all()
    return bool(is_same) or (covers(first, second) and covers(second, first))


def _report_disagreement(used: Path, other: Path, layout: Layout, diagnostics: Diagnostics) -> None:
    """Only the user knows which file is right, and a .data or YAML file says so."""
    if any(each.splits for each in layout.descriptions) or (_is_text(used) and _is_text(other)):
        diagnostics.warn("these two files give one image different boxes, and the first is used", used, str(other))
    else:
        message = (
            "these two files give one image different boxes; remove the wrong one, or give a .data file to use the .txt"
        )
        diagnostics.reject(message, used, str(other))
