"""The class of each image in a classifier's set: from its folder, or from a label found in its path."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, declared_names, model_ids, sorted_names
from darknetpy.data.datasets.files import IMAGE_FOLDERS, absolute, loosely
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.datasets.split_files import named_split
from darknetpy.data.datasets.splits import split_name
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, log

_DIGIT = re.compile(r"\d")
_NO_FOLDER = (
    "this image is in no class's folder; a classifier needs one folder for each class, "
    "or a .data file whose `labels` occur in the images' paths"
)


def label_classes(inventory: Inventory, model_names: Names | None) -> tuple[Names, dict[Path, Sample]]:
    faults = Diagnostics()
    if inventory.names_file:
        own = declared_names(inventory, inventory.names_file)
        labels = declared_names(inventory, inventory.labels_file) if inventory.labels_file else own
        if len(labels) != len(own):
            raise DarknetError(
                f"{inventory.labels_file} has {len(labels)} labels, but {inventory.names_file} has {len(own)} names; "
                "give each label one name"
            )
        classes = _classes_from_paths(inventory, _Matcher(labels), faults)
    else:
        own, classes = _classes_from_folders(inventory, model_names or (), faults)
    faults.report()
    ids = model_ids(own, model_names, inventory.source, numbered=inventory.names_file is not None)
    return model_names or own, {image: Sample(image, label=ids[index]) for image, index in classes.items()}


def _classes_from_folders(
    inventory: Inventory, model_names: Names, faults: Diagnostics
) -> tuple[Names, dict[Path, int]]:
    """Take the first folder in which the paths of a split differ as the class, or the last folder if they never do."""
    found: dict[Path, str] = {}
    root = absolute(inventory.source)
    tables = [file for file in inventory.unread if file.suffix.lower() in (".csv", ".tsv", ".json")]
    fault = f"{_NO_FOLDER}; classes are not read from {tables[0]}" if tables else _NO_FOLDER
    known = set(map(loosely, {*model_names, *(image.parent.name for image in inventory.images)}))
    for images in (part for split in inventory.splits.values() for part in _parts_of_split(split, known)):
        depth = len(_common_folder(images).parts)
        branching = any(len(image.parts) > depth + 1 for image in images)
        earlier = {loosely(name): name for name in found.values()}
        own = {}
        for image in images:
            folder = image.parent
            if len(image.parts) == depth + 1 and (branching or folder == root or _is_no_class(folder.name)):
                faults.reject(fault, image)
            else:
                own[image] = _composed(image.parts[depth if branching else -2].strip())
        spellings = set(found.values())  # train/Cat and val/cat are one class.
        found |= {image: name if name in spellings else earlier.get(loosely(name), name) for image, name in own.items()}
    names = sorted_names(set(found.values()))
    if len(names) == 1 and tables:
        faults.warn(
            f"all images are in one folder, so they are of one class; {tables[0]} is not read", inventory.source
        )
    ids = {name: index for index, name in enumerate(names)}
    return names, {image: ids[name] for image, name in found.items()}


def _is_no_class(folder: str) -> bool:
    return bool(split_name(folder)) or folder.lower() in IMAGE_FOLDERS


def _parts_of_split(images: list[Path], known: set[str]) -> list[list[Path]]:
    """Divide a split whose class folders lie a level further down, as in train/ and train_aug/, or batch1/ and batch2/.

    A folder that is named like a `known` class is never passed over.
    """
    common = _common_folder(images)
    depth, parts = len(common.parts), defaultdict(list)
    for image in images:
        parts[image.parts[depth]].append(image)
    if any(len(image.parts) < depth + 3 for image in images) or not known.isdisjoint(map(loosely, parts)):
        return [images]
    if not all(named_split([name]) for name in parts):
        inner = [
            {next(filterfalse(_is_no_class, image.parts[depth + 1 : -1]), "") for image in part}
            for part in parts.values()
        ]
        shared, every = set.intersection(*inner), set.union(*inner)
        # In walk/clip1 and run/clip1, it is the numbered folders that are no classes.
        are_clips = all(map(_DIGIT.search, shared)) and not any(map(_DIGIT.search, parts))
        if len(shared) < 2 or 2 * len(shared) <= len(every) or are_clips:
            return [images]
        log.info(f"{common}: its folders hold subfolders of the same names, so those subfolders are the classes")
    return [each for part in parts.values() for each in _parts_of_split(part, known)]


def _composed(name: str) -> str:
    """macOS decomposes the accents in file names."""
    return unicodedata.normalize("NFC", name)


def _common_folder(images: list[Path]) -> Path:
    return Path(os.path.commonpath({image.parent for image in images}))


class _Match(NamedTuple):
    start: int
    end: int
    label: int


class _Matcher:
    """Darknet takes every label that occurs in the path, so "cat" labels all of education/. We take the best."""

    def __init__(self, labels: Names) -> None:
        self.labels = labels
        self._ids = {_composed(label): index for index, label in reversed(list(enumerate(labels)))}
        self._lengths = sorted({len(label) for label in self._ids})

    def best(self, path: str) -> list[int]:
        """A folder's whole name beats a whole word, which beats a part of one; "truck" yields to "firetruck"."""
        path = _composed(path)
        matches = list(self._matches(path))
        outermost = [m for m in matches if not any(o.start <= m.start and m.end <= o.end and o != m for o in matches)]
        top = max((_strength(path, match) for match in outermost), default=0)
        return sorted({match.label for match in outermost if _strength(path, match) == top})

    def _matches(self, path: str) -> Iterator[_Match]:
        for length in self._lengths:
            for start in range(len(path) - length + 1):
                if (label := self._ids.get(path[start : start + length])) is not None:
                    yield _Match(start, start + length, label)


def _strength(path: str, match: _Match) -> int:
    before, after = path[: match.start][-1:], path[match.end :][:1]
    return (before == after == "/") + (not before.isalnum() and not after.isalnum())


def _classes_from_paths(inventory: Inventory, matcher: _Matcher, faults: Diagnostics) -> dict[Path, int]:
    source = inventory.labels_file or inventory.names_file
    classes = {}
    for images in inventory.splits.values():
        for image, labels in zip(images, _match_below_common_folder(images, matcher), strict=True):
            if len(labels) == 1:
                classes[image] = labels[0]
            elif labels:
                found = " and ".join(quote(matcher.labels[label]) for label in labels[:2])
                faults.reject(f"several labels of {source} occur in the path; rename it to hold one", image, found)
            else:
                faults.reject(
                    f"no label of {source} occurs in the path; put it in the file's or a folder's name", image
                )
    return classes


def _match_below_common_folder(images: list[Path], matcher: _Matcher) -> list[list[int]]:
    """What all paths share says nothing of their classes, unless they all lie in the folder of one class."""
    common = _common_folder(images)
    matches = [matcher.best("/" + image.relative_to(common).as_posix()) for image in images]
    return matches if any(matches) else [matcher.best(f"/{common.name}/")] * len(images)
