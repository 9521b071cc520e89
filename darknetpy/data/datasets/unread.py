"""Reporting the files of a dataset that hold boxes or splits and were not read."""

import re
from pathlib import Path

from darknetpy.data.datasets.files import fold_name, read_start
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.label_files import looks_like_labels
from darknetpy.data.datasets.paths import Finder, ImageIndex
from darknetpy.data.datasets.split_files import LIST_SUFFIXES, is_plain_list, named_split
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics

_TABLES = (".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".odgt", ".manifest", ".tfrecord", ".record")
UNREAD_SUFFIXES = (*LIST_SUFFIXES, *_TABLES)
MAX_CHARACTERS = 1 << 24  # how much of a file is searched
_BOXES = re.compile(
    r"x_?min|\bxtl\b|\bb?box(?:2d|es)\b|bbox|bounding.?box|\"(?:regions|points|rectanglelabels|box_?2d)\"|<box "
    r"|\.(?:jpe?g|png|bmp)\"?(?:[ ,;\t]+[-.\d]+){4}",
    re.I,
)
_COORDINATES = re.compile(r"\d(?:[ ,;\t]+-?\d[.\d]*){3}")
_PREDICTIONS = re.compile(r'"(?:score|detections)"\s*:\s*[\[\d]')
_RESULTS = re.compile(r"pred|result|submi|log", re.I)
_WORD = re.compile(r"[^\s,;\"'<>=/\\]+")


def report_unread(inventory: Inventory, unlabelled: list[Path], diagnostics: Diagnostics) -> None:
    """Report unread files of boxes. Such a file is an error if it names an image that would count as background."""
    finder, orphans = Finder(), {}
    folders = {image.parent for image in inventory.images} if inventory.unread else ()
    stems = {file.stem for folder in folders for file in finder.files(folder) if is_image_name(file.name)}
    own_stems = {fold_name(image.stem) for image in unlabelled}
    wanted = _words_for(unlabelled)
    for file in inventory.unread:
        text = read_start(file, MAX_CHARACTERS)
        is_prose = file.suffix.lower() == ".txt" and not _COORDINATES.search(text)  # as in a README on bounding boxes
        has_boxes = not is_prose and _BOXES.search(text) and not _PREDICTIONS.search(text[:4096])
        if looks_like_labels(file) and not (has_boxes and file.suffix.lower() == ".txt"):
            if count := _count_boxes(file, text):
                orphans[file] = count
        elif has_boxes or file.suffix.lower().endswith("record"):
            message = "this file holds boxes in a form that is not read; export them as YOLO, Pascal VOC or COCO labels"
            is_needed = fold_name(file.stem) in own_stems or fold_name(Path(file.stem).stem) in own_stems
            is_needed |= len(unlabelled) == len(inventory.images) or not wanted.isdisjoint(
                _WORD.findall(fold_name(text))
            )
            (diagnostics.reject if is_needed else diagnostics.warn)(message, file)
    message = f"there is no image for this label file, so {sum(orphans.values())} box(es) are left out; add the image"
    for file in orphans:
        if fold_name(file.stem) in own_stems:
            diagnostics.reject("an image of this name has no labels; put this file beside it, or remove it", file)
        elif file.stem in stems:
            diagnostics.warn("the image of this name has its labels elsewhere, so this file is not read", file)
        else:
            diagnostics.warn(message, file)


def unread_split_files(inventory: Inventory, root: Path, images: list[Path]) -> list[Path]:
    """Return the unread files, such as test.csv or splits.json, that define a split which the dataset lacks."""
    is_split = len(inventory.splits) > 1
    declared = set(inventory.splits) if is_split else {named_split(images[0].parts[len(root.parts) - 1 : -1])}
    suspects = []
    for file in inventory.unread:
        split, is_general = named_split([file.stem]), "split" in file.stem.lower()
        is_lacking = split and split.replace("trainval", "train") not in declared
        if (is_lacking or (is_general and not is_split)) and not _RESULTS.search(file.stem):
            suspects.append(file)
    if not suspects:
        return []
    index, words, found = ImageIndex(images), _words_for(images), []
    for file in (file for file in suspects if not (named_split([file.stem]) and is_plain_list(file, index))):
        text = read_start(file, MAX_CHARACTERS)
        is_by_row = "split" in file.stem.lower() and len(text.strip().splitlines()) == len(images)  # as CUB's is
        if is_by_row or not (_PREDICTIONS.search(text[:4096]) or words.isdisjoint(_WORD.findall(fold_name(text)))):
            found.append(file)
    return found


def _words_for(images: list[Path]) -> set[str]:
    """Return the words by which a file may name these images. A short id, such as 12, would match any number."""
    names = {word for image in images for word in _WORD.findall(fold_name(image.name))[-1:]}
    return names | {fold_name(image.stem) for image in images if len(image.stem) > 7}


def _count_boxes(file: Path, text: str) -> int:
    if file.suffix.lower() == ".txt":
        return len(re.findall(r"^[ \t]*\d+(?:\.0*)?(?:[ \t]+[-+.\d][-+.\de]*){4}", text, re.M))
    return len(re.findall(r'<object>|"label"\s*:', text, re.I))
