"""The splits of a folder that has no .data or YAML file: from its lists, or from the names of its folders."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from darknetpy.data.datasets.files import IMAGE_FOLDERS, first_text
from darknetpy.data.datasets.inventory import Splits
from darknetpy.data.datasets.lists import has_columns, locate_entries, those_found
from darknetpy.data.datasets.paths import ImageIndex, written_path
from darknetpy.data.datasets.splits import SPLITS, split_name
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.datafile import read_list

LIST_SUFFIXES = (".txt", ".list", ".lst")
_ENDING = re.compile(r"(?:sets?|data|dataset|images|imgs?|labels|list)?\d*$")
_OTHER_WORDS = {"eval": "valid", "evaluation": "valid", "dev": "valid", "holdout": "test"}


def named_split(parts: Iterable[str]) -> str | None:
    """Returns the last split that these names of folders and files mention: "valid" for instances_val2017.json."""
    words = [_ENDING.sub("", word) for part in parts for word in re.split(r"[^a-z0-9]+", part.lower())][::-1]
    found = ["trainval" if word.startswith("trainval") else split_name(word) for word in words]
    return next(filter(None, [*found, *map(_OTHER_WORDS.get, words)]), None)


def in_order(splits: Splits) -> Splits:
    """Where there is no training split, `trainval` less the validation images is one."""
    if "trainval" in splits and not splits.get("train"):
        validation = set(splits.get("valid", ()))
        splits = splits | {"train": [image for image in splits["trainval"] if image not in validation]}
    return {split: splits[split] for split in SPLITS if splits.get(split)}


def folder_splits(root: Path, images: list[Path], classification: bool) -> Splits:
    """Goes by folders such as train/, images/val/ and test_set/. The result is empty if they name no splits."""

    @cache
    def splits_of(folder: Path) -> tuple[str | None, str | None]:
        names = folder.parts[len(root.parts) :]
        plain = next(filter(None, map(split_name, names)), None)
        # A classifier's last folder is a class, even if it is test_tube.
        odd = (named_split([name]) for name in (names[:-1] if classification else names))
        return plain, plain or next(filter(None, odd), None)

    plain, found = (list(each) for each in zip(*(splits_of(image.parent) for image in images), strict=True))
    if not any(plain) and (None in found or len(set(found)) < 2):  # Then a word such as "test" is there by chance.
        return {}
    splits = defaultdict(list)
    for image, split in zip(images, found, strict=True):
        splits[split or ""].append(image)
    outside = splits.pop("", [])
    if classification and outside and all(split_name(image.parent.name) for each in splits.values() for image in each):
        return {}  # Then "train" is a class, beside "car" and "bus".
    return in_order(splits)


def listed_splits(root: Path, files: list[Path], images: list[Path], faults: Diagnostics) -> Splits:
    """Reads Darknet's train.txt and its kin, and Pascal VOC's ImageSets. A folder may hold several years of VOC."""
    index, stems = ImageIndex(images), {image.stem for image in images}
    lists: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() not in LIST_SUFFIXES or file.stem in stems:
            continue
        if not (split := named_split([file.stem]) or (_image_sets(file) and "other")):
            continue
        if has_columns(_first_line(file)):  # `unread_split_files` reports it.
            continue
        is_certain = split_name(file.stem) and (file.parent == root or _rank(file, root)[0] < 2)
        if is_certain or is_plain_list(file, index):
            lists[split].append(file)
        elif split_name(file.stem) and not _image_sets(file):
            faults.warn("this file is not read as a split; to use it, write one image's path on each line", file)
    if "other" in lists and not lists.keys() & {"train", "trainval"}:  # CVAT's is default.txt.
        lists["train"] = lists.pop("other")
    best_kind = min((_rank(file, root)[0] for each in lists.values() for file in each), default=0)
    splits: Splits = {}
    for split, candidates in lists.items():
        best = min(_rank(file, root) for file in candidates)
        chosen = [file for file in candidates if _rank(file, root) == best and best[0] == best_kind]
        if split != "other":
            splits[split] = _joined(chosen, index, root, faults)
        for file in candidates:
            if (split == "other" or file not in chosen) and _rank(file, root)[0] in (best_kind, 3):
                faults.warn(
                    "other lists give the splits, so this one is not read; to use it, name it in a .data file", file
                )
    return in_order(splits)


def is_plain_list(file: Path, index: ImageIndex) -> bool:
    """Tell whether a file is a list with one image's path or id on each line, judging by its first line."""
    first = written_path(_first_line(file))
    return file.suffix.lower() in LIST_SUFFIXES and bool(is_image_name(first.name) or index.matches(first))


def _first_line(file: Path) -> str:
    return first_text(file, 4096).strip().partition("\n")[0].strip()


def _image_sets(file: Path) -> Path | None:
    return next((folder for folder in file.parents[:2] if folder.name.lower() == "imagesets"), None)


def _rank(file: Path, root: Path) -> tuple[int, bool, int]:
    """VOC's lists for detection come first, then plain names, then the lists nearest the top."""
    is_odd = not split_name(file.stem)
    if not _image_sets(file):
        return 3, is_odd, len(file.relative_to(root).parts)
    return {"main": 0, "imagesets": 1}.get(file.parent.name.lower(), 2), is_odd, 0


def _joined(lists: list[Path], index: ImageIndex, root: Path, faults: Diagnostics) -> list[Path]:
    """Lists of one split are its parts, unless they overlap, as the folds of a cross-validation do."""
    images: list[Path] = []
    owners: dict[Path, Path] = {}
    for file in lists:
        for image in _images_of(file, index, root, faults):
            if (first := owners.setdefault(image, file)) != file:
                raise DarknetError(f"{first} and {file} both list {image.name}; name the one to use in a .data file")
            images.append(image)
    return images


def _images_of(file: Path, index: ImageIndex, root: Path, faults: Diagnostics) -> list[Path]:
    entries, sets = read_list(file), _image_sets(file)
    if not sets and any(found := locate_entries(file, entries, [root])):
        return those_found(file, entries, found)
    home, found = sets.parent if sets else root, []
    for entry in entries:
        matches = [image for image in index.matches(written_path(entry.text)) if image.is_relative_to(home)]
        matches = [image for image in matches if image.parent.name.lower() in IMAGE_FOLDERS] or matches
        found.append(matches[0] if matches else None)
        if len({image.parent for image in matches}) > 1:
            fault = "several images have this name; write the folder before it"
            faults.reject(fault, Location(file, entry.line), f"{matches[0]} and {matches[1]}")
        elif sets and not matches:
            fault = f"there is no image with this id under {home}; add it or remove the line"
            faults.reject(fault, Location(file, entry.line), quote(entry.text))
    return [image for image in found if image] if sets else those_found(file, entries, found)
