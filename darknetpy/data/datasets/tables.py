"""Label tables, which are files such as COCO's that label many images: reading them and finding their images."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.files import fold_name, read_start
from darknetpy.data.datasets.inventory import Splits, TableEntry
from darknetpy.data.datasets.paths import ImageIndex, written_path
from darknetpy.data.datasets.split_files import in_order, named_split
from darknetpy.data.images import image_size
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.labels.box_csv import read_box_csv
from darknetpy.formats.labels.coco import read_coco
from darknetpy.formats.labels.createml import read_createml
from darknetpy.formats.labels.cvat import read_cvat
from darknetpy.formats.labels.ground_truth import Labels, LabelTable, ListedImage, in_fractions
from darknetpy.formats.labels.parsing import read_json

TABLE_SUFFIXES = (".json", ".xml", ".csv")
_OTHER_TASKS = re.compile("captions|keypoints|stuff|panoptic|image_info", re.I)


class Tables(NamedTuple):
    files: list[LabelTable]
    splits: Splits
    entries: dict[Path, TableEntry]


def without_other_tasks(files: list[Path]) -> list[Path]:
    """Drop the captions, keypoints and other annotations that COCO keeps beside its instances."""
    if not any(file.suffix.lower() == ".json" and "instances" in file.stem.lower() for file in files):
        return files
    return [file for file in files if not (file.suffix.lower() == ".json" and _OTHER_TASKS.search(file.stem))]


def read_table(path: Path, diagnostics: Diagnostics) -> LabelTable | None:
    """Read a label table in any format. Return None for a file of another kind."""
    if path.suffix.lower() == ".json":
        root = read_json(path)
        return read_coco(path, root, diagnostics) or read_createml(path, root, diagnostics)
    start = read_start(path, 4096).replace("\0", "").lower()
    if path.suffix.lower() == ".xml" and "<annotations" in start:
        return read_cvat(path, diagnostics)
    return read_box_csv(path, diagnostics) if path.suffix.lower() == ".csv" and "max" in start else None


def read_tables(
    root: Path, files: list[Path], images: list[Path], diagnostics: Diagnostics, *, are_needed: bool
) -> Tables:
    """Read the label tables among `files`. A broken table is an error only if the tables `are_needed` for labels."""
    tables: list[LabelTable] = []
    for path in (file for file in files if file.suffix.lower() in TABLE_SUFFIXES):
        try:
            tables += filter(None, [read_table(path, diagnostics)])
        except DarknetError:
            if are_needed:
                raise
    splits: Splits = defaultdict(list)
    entries: dict[Path, TableEntry] = {}
    index = ImageIndex(images if tables else [])
    for split, table in _assign_splits(root, tables, diagnostics):
        for listed, image in _located(table, split, index, diagnostics, are_needed):
            splits[split].append(image)
            entry = TableEntry(_labels(table, listed, image, diagnostics), listed.id, table.categories or {})
            first = entries.setdefault(image, entry)
            if [box[:5] for box in first.labels.boxes] != [box[:5] for box in entry.labels.boxes]:
                message = "this image is listed twice, with different boxes; merge the entries or remove one"
                diagnostics.reject(message, Location(table.path, listed.line), quote(listed.file_name))
    return Tables(tables, in_order(splits), entries)


def _assign_splits(root: Path, tables: list[LabelTable], diagnostics: Diagnostics) -> list[tuple[str, LabelTable]]:
    """Give each table the split in its name. A lone table is for training, as are unnamed ones if no other is."""
    named = [(named_split(table.path.parts[len(root.parts) :]), table) for table in tables]
    if len(tables) == 1:
        return [("train", tables[0])]
    splits = {split for split, _ in named}
    if not splits & {"train", "trainval"}:
        return [(split or "train", table) for split, table in named]
    note = diagnostics.warn if "valid" in splits else diagnostics.reject
    for split, table in named:
        if split is None:
            note("this file is in no split; put train, val or test in its name, or move it away", table.path)
    return [(split, table) for split, table in named if split and not (split == "trainval" and "train" in splits)]


def _located(
    table: LabelTable, split: str, index: ImageIndex, diagnostics: Diagnostics, is_needed: bool
) -> Iterator[tuple[ListedImage, Path]]:
    paths = [written_path(listed.file_name) for listed in table.images]
    matches = [_best_matches(index.matches(path), table.path.parent, split) for path in paths]
    folders = [fold_name(path.parent.name) for path in paths]
    # If day1/ holds other images of this table, day2/7.jpg must not replace a missing day1/7.jpg.
    real = {
        name for name, best in zip(folders, matches, strict=True) if best and fold_name(best[0].parent.name) == name
    }
    missing = []
    for listed, folder, best in zip(table.images, folders, matches, strict=True):
        if folder in real:
            best = [image for image in best if folder in map(fold_name, image.parts)]
        if len(best) > 1:
            message = "several images have this name; put the folder in file_name"
            diagnostics.reject(message, Location(table.path, listed.line), f"{best[0]} and {best[1]}")
        elif best:
            yield listed, best[0]
        else:
            missing.append(listed)
    note = diagnostics.reject if is_needed and len(missing) == len(paths) else diagnostics.warn
    boxes = sum(len(listed.boxes) for listed in missing)
    message = f"there is no image of this name in the dataset's folder, so {boxes} box(es) are left out; add the image"
    for listed in missing:
        note(message, Location(table.path, listed.line), quote(listed.file_name))


def _best_matches(images: list[Path], beside: Path, split: str) -> list[Path]:
    if len(images) < 2:
        return images
    ranks = [(image.is_relative_to(beside), named_split(image.parts[:-1]) == split) for image in images]
    best = max(ranks)
    return [image for image, its in zip(images, ranks, strict=True) if its == best]


def _labels(table: LabelTable, listed: ListedImage, image: Path, diagnostics: Diagnostics) -> Labels:
    try:
        return in_fractions(table.path, listed.boxes, listed.size, partial(image_size, image), diagnostics)
    except DarknetError as error:
        diagnostics.reject("this entry gives no width and height", Location(table.path, listed.line), str(error))
        return Labels(table.path, [])
