"""Labelling a classification dataset: each image's class is its folder, or a label that occurs in its path."""

import os
import re
from collections import defaultdict
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, declared_names, model_ids, sorted_names
from darknetpy.data.datasets.files import IMAGE_FOLDERS, absolute, composed, fold_name
from darknetpy.data.datasets.inventory import Inventory, split_name
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.datasets.split_files import named_split
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, log

_DIGIT = re.compile(r"\d")
_NO_FOLDER = (
    "this image is in no class's folder; a classifier needs one folder for each class, "
    "or a .data file whose `labels` occur in the images' paths"
)


def label_classes(inventory: Inventory, model_names: Names | None) -> tuple[Names, dict[Path, Sample]]:
    diagnostics = Diagnostics()
    if inventory.names_file:
        own = declared_names(inventory, inventory.names_file)
        labels = declared_names(inventory, inventory.labels_file) if inventory.labels_file else own
        if len(labels) != len(own):
            counts = f"this file has {len(labels)} labels, but {inventory.names_file} has {len(own)} names"
            raise DarknetError(f"{counts}; give each label one name", inventory.labels_file)
        classes = _classes_from_paths(inventory, _LabelMatcher(labels), diagnostics)
    else:
        own, classes = _classes_from_folders(inventory, model_names or (), diagnostics)
    diagnostics.report()
    ids = model_ids(own, model_names, inventory.source, numbered=inventory.names_file is not None)
    return model_names or own, {image: Sample(image, label=ids[index]) for image, index in classes.items()}


def _classes_from_folders(
    inventory: Inventory, model_names: Names, diagnostics: Diagnostics
) -> tuple[Names, dict[Path, int]]:
    """Take the first folder in which the paths of a split differ as the class, or the last folder if they never do."""
    found: dict[Path, str] = {}
    root = absolute(inventory.source)
    tables = [file for file in inventory.unread if file.suffix.lower() in (".csv", ".tsv", ".json")]
    message = f"{_NO_FOLDER}; classes are not read from {tables[0]}" if tables else _NO_FOLDER
    known = set(map(fold_name, {*model_names, *(image.parent.name for image in inventory.images)}))
    for images in (part for split in inventory.splits.values() for part in _parts_of_split(split, known)):
        depth = len(_common_folder(images).parts)
        branching = any(len(image.parts) > depth + 1 for image in images)
        earlier = {fold_name(name): name for name in found.values()}
        own = {}
        for image in images:
            folder = image.parent
            if len(image.parts) == depth + 1 and (branching or folder == root or _is_no_class(folder.name)):
                diagnostics.reject(message, image)
            else:
                own[image] = composed(image.parts[depth if branching else -2].strip())
        spellings = set(found.values())  # train/Cat and val/cat are one class.
        found |= {
            image: name if name in spellings else earlier.get(fold_name(name), name) for image, name in own.items()
        }
    names = sorted_names(set(found.values()))
    if len(names) == 1 and tables:
        diagnostics.warn("all images are in one folder and so of one class; this file is not read", tables[0])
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
    if any(len(image.parts) < depth + 3 for image in images) or not known.isdisjoint(map(fold_name, parts)):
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


def _common_folder(images: list[Path]) -> Path:
    return Path(os.path.commonpath({image.parent for image in images}))


class _Match(NamedTuple):
    start: int
    end: int
    label: int


class _LabelMatcher:
    """Finds the label in a path. Darknet takes every one that occurs, so "cat" would label all of education/."""

    def __init__(self, labels: Names) -> None:
        self.labels = labels
        self._ids = {composed(label): index for index, label in reversed(list(enumerate(labels)))}
        self._lengths = sorted({len(label) for label in self._ids})

    def best(self, path: str) -> list[int]:
        """Return the best matches: a whole folder name, then a whole word, then part of one. Longer labels win."""
        path = composed(path)
        spans = ((start, start + length) for length in self._lengths for start in range(len(path) - length + 1))
        matches = [_Match(i, j, self._ids[path[i:j]]) for i, j in spans if path[i:j] in self._ids]
        outermost = [m for m in matches if not any(o.start <= m.start and m.end <= o.end and o != m for o in matches)]
        top = max((_strength(path, match) for match in outermost), default=0)
        return sorted({match.label for match in outermost if _strength(path, match) == top})


def _strength(path: str, match: _Match) -> int:
    before, after = path[: match.start][-1:], path[match.end :][:1]
    return (before == after == "/") + (not before.isalnum() and not after.isalnum())


def _classes_from_paths(inventory: Inventory, matcher: _LabelMatcher, diagnostics: Diagnostics) -> dict[Path, int]:
    source = inventory.labels_file or inventory.names_file
    classes = {}
    for images in inventory.splits.values():
        # The folders that all paths share say nothing of the classes, unless all the images are of one class.
        common = _common_folder(images)
        matches = [matcher.best("/" + image.relative_to(common).as_posix()) for image in images]
        if not any(matches):
            matches = [matcher.best(f"/{common.name}/")] * len(images)
        for image, labels in zip(images, matches, strict=True):
            if len(labels) == 1:
                classes[image] = labels[0]
            elif labels:
                found = " and ".join(quote(matcher.labels[label]) for label in labels[:2])
                diagnostics.reject(f"several labels of {source} occur in the path; rename it to hold one", image, found)
            else:
                diagnostics.reject(f"no label of {source} occurs in the path; add one to the file's name", image)
    return classes
