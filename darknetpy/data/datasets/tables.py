"""Label tables, which are files such as COCO's that label many images: reading them and finding their images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.files import fold_name
from darknetpy.data.datasets.parsed_labels import ROW, Header, Labels, parse_table, report_remarks
from darknetpy.data.datasets.paths import ImageIndex, written_path
from darknetpy.data.datasets.splits import Splits, in_order, named_split
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location, log

TABLE_SUFFIXES = (".json", ".xml", ".csv")
_OTHER_TASKS = re.compile("captions|keypoints|stuff|panoptic|image_info", re.I)


class Tables(NamedTuple):
    headers: dict[Path, Header]  # by file
    splits: Splits
    entries: dict[Path, Labels]  # by image


def without_other_tasks(files: list[Path]) -> list[Path]:
    """Drop the captions, keypoints and other annotations that COCO keeps beside its instances."""
    tables = [file for file in files if file.suffix.lower() == ".json"]
    if not any("instances" in file.stem.lower() for file in tables):
        return files
    if others := [file for file in tables if _OTHER_TASKS.search(file.stem)]:
        log.info(f"{others[0]}: this is for another task than detection, and is not read ({len(others)} in all)")
    return [file for file in files if file not in others]


def read_tables(
    root: Path, files: Sequence[Path], index: ImageIndex, diagnostics: Diagnostics, *, are_needed: bool
) -> Tables:
    """Read the label tables among `files`. A broken table is an error only if the tables `are_needed` for labels."""
    tables = {}
    for file in (file for file in files if file.suffix.lower() in TABLE_SUFFIXES):
        try:
            if table := parse_table(file):
                tables[file] = table
                report_remarks(file, table[0], diagnostics)
        except DarknetError:
            if are_needed:
                raise
    splits: Splits = defaultdict(list)
    entries: dict[Path, Labels] = {}
    for split, file in _assign_splits(root, list(tables), diagnostics):
        for labels, image in _located(file, tables[file][1], split, index, diagnostics, are_needed):
            splits[split].append(image)
            if (first := entries.setdefault(image, labels)) is not labels and _boxes(first) != _boxes(labels):
                message = "this image is listed twice, with different boxes; merge the entries or remove one"
                diagnostics.reject(message, Location(file, labels.line), quote(labels.file_name))
    return Tables({file: header for file, (header, _) in tables.items()}, in_order(splits), entries)


def _boxes(labels: Labels) -> list[tuple[object, ...]]:
    return [((labels.header.names or ())[int(row[0])], *row[1:5]) for row in ROW.iter_unpack(labels.rows)]


def _assign_splits(root: Path, files: list[Path], diagnostics: Diagnostics) -> list[tuple[str, Path]]:
    """Give each table the split in its name. A lone table is for training, as are unnamed ones if no other is."""
    named = [(named_split(file.parts[len(root.parts) :]), file) for file in files]
    if len(files) == 1:
        return [("train", files[0])]
    splits = {split for split, _ in named}
    if not splits & {"train", "trainval"}:
        return [(split or "train", file) for split, file in named]
    for split, file in named:
        if split is None:
            diagnostics.warn(
                "this file is in no split, and is not used; to use it, put train, val or test in its name", file
            )
    return [(split, file) for split, file in named if split and not (split == "trainval" and "train" in splits)]


def _located(
    file: Path, listed: list[Labels], split: str, index: ImageIndex, diagnostics: Diagnostics, is_needed: bool
) -> Iterator[tuple[Labels, Path]]:
    paths = [written_path(labels.file_name) for labels in listed]
    matches = [_best_matches(index.matches(path), file, split) for path in paths]
    folders = [fold_name("".join(path.parts[-2:-1])) for path in paths]
    # If day1/ holds other images of this table, day2/7.jpg must not replace a missing day1/7.jpg.
    real = {name for name, best in zip(folders, matches, strict=True) if best and fold_name(best[0].parts[-2]) == name}
    missing = []
    for labels, folder, best in zip(listed, folders, matches, strict=True):
        if folder in real:
            best = [image for image in best if folder in map(fold_name, reversed(image.parts))]
        if len(best) > 1:
            message = "several images have this name; put the folder in file_name"
            diagnostics.reject(message, Location(file, labels.line), f"{best[0]} and {best[1]}")
        elif best:
            yield labels, best[0]
        else:
            missing.append(labels)
    note = diagnostics.reject if is_needed and len(missing) == len(paths) else diagnostics.warn
    boxes = sum(len(labels.rows) for labels in missing) // ROW.size
    message = f"there is no image of this name in the dataset's folder, so {boxes} box(es) are left out; add the image"
    for labels in missing:
        note(message, Location(file, labels.line), quote(labels.file_name))


def _best_matches(images: list[Path], table: Path, split: str) -> list[Path]:
    if len(images) < 2:
        return images
    ranks = [(image.is_relative_to(table.parent), named_split(image.parts[:-1]) == split) for image in images]
    best = max(ranks)
    return [image for image, its in zip(images, ranks, strict=True) if its == best]
