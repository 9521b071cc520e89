"""Pairing each image with its label files, in any format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from darknetpy.data.datasets.class_names import is_names_file
from darknetpy.data.datasets.files import IMAGE_FOLDERS, LABEL_SUFFIXES, composed, fold_name, is_file, read_start
from darknetpy.data.datasets.paths import Finder, ImageIndex, written_path
from darknetpy.data.datasets.split_files import named_split
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics

LABEL_FOLDER = re.compile(r"label|annot|\b(anns?|xmls?|txts?|jsons?|gt|yolo|voc|bbox(es)?)\b", re.I)
_LABEL_START = {
    ".txt": re.compile(r"\A\s*\Z|(?:[ \t,]+[-+.\d][-+.\de]*){4}"),
    ".xml": re.compile(r"<annotation[\s>]", re.I),
    ".json": re.compile(r'"shapes"\s*:|\A\s*\[\s*\{[^\[]*"annotations?"\s*:'),
}

LabelFiles = dict[Path, list[Path]]


def usual_label_files(images: list[Path]) -> LabelFiles:
    """Find label files beside each image, in a Label/ there, and in labels/ or Annotations/ in place of images/."""
    finder = Finder()

    @cache
    def by_stem(image_folder: Path) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for folder in dict.fromkeys(filter(None, map(finder.find, _label_folders(image_folder)))):
            for file in finder.files(folder):
                if file.suffix.lower() in LABEL_SUFFIXES:
                    found[composed(file.stem)].append(file)
        return found

    paired = {}
    for image in images:
        near = by_stem(image.parent)
        files = near.get(composed(image.stem), []) + near.get(composed(image.name), [])
        # Cameras and downloaders leave JSON of their own beside images.
        if files := [
            file for file in files if (looks_like_labels if file.suffix.lower() == ".json" else is_file)(file)
        ]:
            paired[image] = files
    return paired


def pair_labels(images: list[Path], files: list[Path], diagnostics: Diagnostics) -> tuple[LabelFiles, list[Path]]:
    """Return each image's label files, and those of the dataset's `files` that belong to no image."""
    all_images = list(dict.fromkeys([*images, *(file for file in files if is_image_name(file.name))]))
    paired, finder = usual_label_files(all_images), Finder()
    owned = {file for each in paired.values() for file in each}
    near = [file for folder in sorted({file.parent for file in owned}) for file in finder.files(folder)]
    unpaired = [file for file in dict.fromkeys(files + near) if file not in owned and not is_image_name(file.name)]
    index, image_folders, rest = ImageIndex(images), {image.parent for image in all_images}, []
    for file in unpaired:
        is_label = file.suffix.lower() in LABEL_SUFFIXES and not is_names_file(file)
        namesakes = index.matches(written_path(file.stem)) if is_label else []
        if file.parent in image_folders:
            namesakes = [image for image in namesakes if image.parent == file.parent]
        owners = _closest(file, namesakes) if namesakes and looks_like_labels(file) else []
        if len({image.parent for image in owners}) > 1:
            message = "this label file fits several images; put it beside the right one"
            diagnostics.reject(message, file, f"{owners[0]} and {owners[1]}")
        elif not owners:
            rest.append(file)
        for image in owners:
            paired.setdefault(image, []).append(file)
    return {image: paired[image] for image in images if image in paired}, rest


def looks_like_labels(file: Path) -> bool:
    """Tell from its start whether a file holds the labels of one image."""
    start = _LABEL_START.get(file.suffix.lower())
    return bool(start and is_file(file) and start.search(read_start(file, 2048).replace("\0", "")))


def expected_label_paths(image: Path) -> str:
    beside, *others = _label_folders(image.parent)
    return " and ".join(str(folder / f"{image.stem}.txt") for folder in [beside, *others[: len(others) > 1]])


def _label_folders(folder: Path) -> Iterator[Path]:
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
            ranks[image] = len(ours & theirs), split == its_split, bool((theirs - ours) & set(IMAGE_FOLDERS))
    return [image for image, rank in ranks.items() if rank == max(ranks.values())]
