"""Pairing each image with its label files, in any format."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from darknetpy.data.datasets.files import IMAGE_FOLDERS, Listing, composed, fold_name, folders_of, read_start
from darknetpy.data.datasets.names_files import is_names_file
from darknetpy.data.datasets.paths import ImageIndex, written_path
from darknetpy.data.datasets.splits import named_split
from darknetpy.diagnostics import Diagnostics

LABEL_SUFFIXES = (".txt", ".xml", ".json")
LABEL_FOLDER = re.compile(r"label|annot|\b(anns?|xmls?|txts?|jsons?|gt|yolo|voc|bbox(es)?)\b", re.I)
_LABEL_START = {
    ".txt": re.compile(r"\A\s*\Z|(?:[ \t,]+[-+.\d][-+.\de]*){4}"),
    ".xml": re.compile(r"<annotation[\s>]", re.I),
    ".json": re.compile(r'"shapes"\s*:|\A\s*\[\s*\{[^\[]*"annotations?"\s*:'),
}

LabelFiles = dict[Path, list[Path]]


def usual_label_files(listing: Listing, images: Sequence[Path]) -> LabelFiles:
    """Find label files beside each image, in a Label/ there, and in labels/ or Annotations/ in place of images/."""

    @cache
    def by_stem(image_folder: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        places = (listing.find(place, is_folder=True) for place in _usual_places(image_folder))
        for folder in dict.fromkeys(filter(None, places)):
            for name, file in listing[folder].files.items():
                if name.lower().endswith(LABEL_SUFFIXES):
                    found[composed(name.rpartition(".")[0])].append(file)
        return found

    paired = {}
    for image, folder in zip(images, folders_of(images), strict=True):
        near, name = by_stem(folder), composed(image.name)
        files = near.get(name.rpartition(".")[0], []) + near.get(name, [])
        # Cameras and downloaders leave JSON of their own beside images.
        if files := [file for file in files if not file.name.lower().endswith(".json") or looks_like_labels(file)]:
            paired[image] = files
    return paired


def label_files_elsewhere(
    files: Sequence[Path], index: ImageIndex, image_folders: set[Path], diagnostics: Diagnostics
) -> LabelFiles:
    """Pair those of `files` that are named after an image of another folder, or under another spelling."""
    paired = defaultdict(list)
    for file in files:
        is_label = file.suffix.lower() in LABEL_SUFFIXES and not is_names_file(file)
        namesakes = index.matches(written_path(file.stem)) if is_label else []
        if file.parent in image_folders:
            namesakes = [image for image in namesakes if image.parent == file.parent]
        owners = _closest(file, namesakes) if namesakes and looks_like_labels(file) else []
        if len({image.parent for image in owners}) > 1:
            message = "this label file fits several images; put it beside the right one"
            diagnostics.reject(message, file, f"{owners[0]} and {owners[1]}")
        for image in owners:
            paired[image].append(file)
    return paired


def looks_like_labels(file: Path) -> bool:
    """Tell from its start whether a file holds the labels of one image."""
    start = _LABEL_START.get(file.suffix.lower())
    return bool(start and start.search(read_start(file, 2048).replace("\0", "")))


def expected_label_paths(image: Path) -> str:
    beside, *others = _usual_places(image.parent)
    return " and ".join(str(folder / f"{image.stem}.txt") for folder in [beside, *others[: len(others) > 1]])


def _usual_places(folder: Path) -> Iterator[Path]:
    yield folder
    if at := max((index for index, name in enumerate(folder.parts) if name.lower() in IMAGE_FOLDERS), default=0):
        for name in ("labels", "Annotations", "annotations"):
            yield Path(*folder.parts[:at], name, *folder.parts[at + 1 :])
    yield folder / "Label"


def _closest(file: Path, namesakes: list[Path]) -> list[Path]:
    """Find which of the images of the same name a label file belongs to, by the folders that their paths share."""
    ranks = {}
    for image in namesakes:
        theirs, ours = set(map(fold_name, image.parts[:-1])), set(map(fold_name, file.parts[:-1]))
        extra = sorted(ours - theirs)
        split, its_split = named_split(extra), named_split(sorted(theirs - ours))
        unexplained = [
            name for name in extra if not (LABEL_FOLDER.search(name.replace("_", " ")) or named_split([name]))
        ]
        if (len(extra) == 1 or not unexplained) and not (split and its_split and split != its_split):
            ranks[image] = (
                len(ours & theirs),
                split == its_split,
                bool((theirs - ours) & set(IMAGE_FOLDERS)),
                theirs <= ours,
            )
    return [image for image, rank in ranks.items() if rank == max(ranks.values())]
