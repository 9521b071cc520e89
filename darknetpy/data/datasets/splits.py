"""Finding the splits of a dataset without a .data or YAML file, from its image lists or its folder names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from darknetpy.data.datasets.files import IMAGE_FOLDERS, Listing, folders_of, read_start
from darknetpy.data.datasets.paths import ImageIndex, existing_images, has_columns, locate_entries, written_path
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.datafile import read_list

Splits = dict[str, list[Path]]

SPLITS = ("train", "valid", "test")
LIST_SUFFIXES = (".txt", ".list", ".lst")
_SPLIT = re.compile(r"(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))(?:\d{4})?", re.IGNORECASE)
_ENDING = re.compile(r"(?:sets?|data|dataset|images|imgs?|labels|list)?\d*$")
_OTHER_WORDS = {"eval": "valid", "evaluation": "valid", "dev": "valid", "holdout": "test"}


def split_name(word: str) -> str | None:
    """Return the split that a folder or a list is named after, such as "valid" for "val2017"."""
    match = _SPLIT.fullmatch(word)
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None


def is_split_folder(name: str) -> bool:
    """Tell whether the name means only a split, as "train_images" does and "test_tube" does not."""
    return bool(split_name(_ENDING.sub("", re.sub("[^a-z0-9]", "", name.lower()))))


def named_split(parts: Iterable[str]) -> str | None:
    """Return the last split that these folder or file names mention, such as "valid" for instances_val2017.json."""
    words = [_ENDING.sub("", word) for part in parts for word in re.split(r"[^a-z0-9]+", part.lower())][::-1]
    found = ["trainval" if word.startswith("trainval") else split_name(word) for word in words]
    return next(filter(None, [*found, *map(_OTHER_WORDS.get, words)]), None)


def in_order(splits: Splits) -> Splits:
    """Put the splits in their usual order. Without a training split, `trainval` less `valid` takes its place."""
    if "trainval" in splits and not splits.get("train"):
        validation = set(splits.get("valid", ()))
        splits = splits | {"train": [image for image in splits["trainval"] if image not in validation]}
    return {split: splits[split] for split in SPLITS if splits.get(split)}


def folder_splits(root: Path, images: list[Path], classification: bool) -> Splits:
    """Split the images by folders such as train/, images/val/ and test_set/. The result is empty if there are none."""

    @cache
    def splits_of(folder: Path) -> tuple[str | None, str | None]:
        names = folder.parts[len(root.parts) :]
        plain = next(filter(None, map(split_name, names)), None)
        # A classifier's last folder is a class, even if it is test_tube.
        odd = (named_split([name]) for name in (names[:-1] if classification else names))
        return plain, plain or next(filter(None, odd), None)

    plain, found = (list(each) for each in zip(*map(splits_of, folders_of(images)), strict=True))
    if not any(plain) and (None in found or len(set(found)) < 2):  # Then a word such as "test" is there by chance.
        return {}
    splits = defaultdict(list)
    for image, split in zip(images, found, strict=True):
        splits[split or ""].append(image)
    outside = splits.pop("", [])
    if classification and outside and all(split_name(image.parent.name) for each in splits.values() for image in each):
        return {}  # Then "train" is a class, beside "car" and "bus".
    return in_order(splits)


def listed_splits(
    listing: Listing, root: Path, files: list[Path], index: ImageIndex, diagnostics: Diagnostics
) -> tuple[Splits, list[Path]]:
    """Read lists such as Darknet's train.txt, and Pascal VOC's ImageSets. Return the splits, and the lists seen."""
    lists: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() not in LIST_SUFFIXES or index.named(file.stem):
            continue
        if not (split := named_split([file.stem]) or (_image_sets(file) and "other")):
            continue
        if has_columns(_first_line(file)):  # It is reported as a leftover.
            continue
        is_certain = split_name(file.stem) and (file.parent == root or _rank(file, root)[0] < 2)
        if is_certain or _is_plain_list(file, index):
            lists[split].append(file)
    if "other" in lists and not lists.keys() & {"train", "trainval"}:  # CVAT's is default.txt.
        lists["train"] = lists.pop("other")
    best_kind = min((_rank(file, root)[0] for each in lists.values() for file in each), default=0)
    splits: Splits = {}
    for split, candidates in lists.items():
        best = min(_rank(file, root) for file in candidates)
        chosen = [file for file in candidates if _rank(file, root) == best and best[0] == best_kind]
        if split != "other":
            splits[split] = _joined(listing, chosen, index, root, diagnostics)
        for file in candidates:
            if (split == "other" or file not in chosen) and _rank(file, root)[0] in (best_kind, 3):
                diagnostics.warn("other lists give the splits, so this one is not read; name it in a .data file", file)
    return in_order(splits), [file for each in lists.values() for file in each]


def _is_plain_list(file: Path, index: ImageIndex) -> bool:
    """Tell whether a file is a list with one image's path or id on each line, judging by its first line."""
    first = written_path(_first_line(file))
    return file.suffix.lower() in LIST_SUFFIXES and bool(is_image_name(first.name) or index.matches(first))


def _first_line(file: Path) -> str:
    return read_start(file, 4096).strip().partition("\n")[0].strip()


def _image_sets(file: Path) -> Path | None:
    return next((folder for folder in file.parents[:2] if folder.name.lower() == "imagesets"), None)


def _rank(file: Path, root: Path) -> tuple[int, bool, int]:
    """Return a sort key that puts VOC's detection lists first, then plain names, then the lists nearest the top."""
    is_odd = not split_name(file.stem)
    if not _image_sets(file):
        return 3, is_odd, len(file.relative_to(root).parts)
    return {"main": 0, "imagesets": 1}.get(file.parent.name.lower(), 2), is_odd, 0


def _joined(listing: Listing, lists: list[Path], index: ImageIndex, root: Path, diagnostics: Diagnostics) -> list[Path]:
    """Concatenate the lists of one split. Lists that overlap, like the folds of a cross-validation, are an error."""
    images: list[Path] = []
    owners: dict[Path, Path] = {}
    for file in lists:
        for image in _images_of(listing, file, index, root, diagnostics):
            if (first := owners.setdefault(image, file)) != file:
                raise DarknetError(f"this list and {file} both list {image.name}; name one in a .data file", first)
            images.append(image)
    return images


def _images_of(listing: Listing, file: Path, index: ImageIndex, root: Path, diagnostics: Diagnostics) -> list[Path]:
    entries, sets = read_list(file), _image_sets(file)
    if not sets and any(found := locate_entries(listing, file, entries, [root])):
        return existing_images(file, entries, found)
    home, found = sets.parent if sets else root, []
    for entry in entries:
        matches = [image for image in index.matches(written_path(entry.text)) if image.is_relative_to(home)]
        matches = [image for image in matches if image.parent.name.lower() in IMAGE_FOLDERS] or matches
        found.append(matches[0] if matches else None)
        if len({image.parent for image in matches}) > 1:
            message = "several images have this name; write the folder before it"
            diagnostics.reject(message, Location(file, entry.line), f"{matches[0]} and {matches[1]}")
        elif sets and not matches:
            message = f"there is no image with this id under {home}; add it or remove the line"
            diagnostics.reject(message, Location(file, entry.line), quote(entry.text))
    return [image for image in found if image] if sets else existing_images(file, entries, found)
