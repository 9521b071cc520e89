"""Labelling a classification dataset: each image's class is its folder, or a label that occurs in its path."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, model_ids, sorted_names
from darknetpy.data.datasets.files import IMAGE_FOLDERS, composed, fold_name, folders_of
from darknetpy.data.datasets.layouts.base import Layout, Search
from darknetpy.data.datasets.names_files import NamesFile
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.datasets.splits import Splits, is_split_folder, named_split
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, log

_DIGIT = re.compile(r"\d")
_NO_FOLDER = "this image is in no class's folder"
_REMEDY = "a classifier needs one folder for each class, or a .data file whose `labels` occur in the images' paths"


def label_classes(
    search: Search, layout: Layout, splits: Splits, model_names: Names | None
) -> tuple[Names, dict[Path, Sample]]:
    if layout.names:
        own, words = layout.names[0].names, next((each.words for each in layout.descriptions), None) or layout.names[0]
        if len(words.names) != len(own):
            counts = f"this file has {len(words.names)} labels, but {layout.names[0].path} has {len(own)} names"
            raise DarknetError(f"{counts}; give each label one name", words.path)
        classes = _classes_from_paths(splits, words, search.diagnostics)
    else:
        own, classes = _classes_from_folders(search, layout, splits, model_names or ())
    ids = model_ids(own, model_names, layout.source, numbered=bool(layout.names))
    return model_names or own, {i: Sample(i, label=ids[index], facts=search.facts[i]) for i, index in classes.items()}


def _classes_from_folders(
    search: Search, layout: Layout, splits: Splits, model_names: Names
) -> tuple[Names, dict[Path, int]]:
    """Take the first folder in which the paths of a split differ as the class, or the last folder if they never do."""
    folder_of = {split: dict(zip(images, folders_of(images), strict=True)) for split, images in splits.items()}
    folders = [list(dict.fromkeys(own.values())) for own in folder_of.values()]
    known = set(map(fold_name, {*model_names, *(folder.name for own in folders for folder in own)}))
    found: dict[Path, str] = {}
    for part in (part for own in folders for part in _parts_of_split(own, known)):
        depth, earlier = len(_common_folder(part).parts), {fold_name(name): name for name in found.values()}
        spellings = set(found.values())  # train/Cat and val/cat are one class.
        for folder in part if len(part) == 1 else (folder for folder in part if len(folder.parts) > depth):
            name = composed(folder.parts[min(depth, len(folder.parts) - 1)].strip())
            if folder != search.root and not (_is_no_class(name) and (len(part) == 1 or _are_splits(part, depth))):
                found[folder] = name if name in spellings else earlier.get(fold_name(name), name)
    names = sorted_names(set(found.values()))
    ids, images = (
        {name: index for index, name in enumerate(names)},
        {i: f for own in folder_of.values() for i, f in own.items()},
    )
    if not found or ("train" in splits and found.keys().isdisjoint(folder_of["train"].values())):
        tables = [file for file in layout.leftovers if file.suffix.lower() in (".csv", ".tsv", ".json")]
        unread = f"; classes are not read from {tables[0]}" if tables else ""
        raise DarknetError(f"{_NO_FOLDER}; {_REMEDY}{unread}", next(iter(images)))
    for image in (image for image, folder in images.items() if folder not in found):
        search.diagnostics.warn(f"{_NO_FOLDER}, and is left out; {_REMEDY}", image)
    return names, {image: ids[found[folder]] for image, folder in images.items() if folder in found}


def _is_no_class(folder: str) -> bool:
    return is_split_folder(folder) or folder.lower() in IMAGE_FOLDERS


def _are_splits(folders: list[Path], depth: int) -> bool:
    """`train` is a class beside `bus`, but not beside `test`."""
    return all(_is_no_class(folder.parts[depth]) for folder in folders if len(folder.parts) > depth)


def _parts_of_split(folders: list[Path], known: set[str]) -> list[list[Path]]:
    """Divide a split whose class folders lie a level further down, as in train/ and train_aug/, or batch1/ and batch2/.

    A folder that is named like a `known` class is never passed over.
    """
    common = _common_folder(folders)
    depth, parts = len(common.parts), defaultdict(list)
    if any(len(folder.parts) < depth + 2 for folder in folders):
        return [folders]
    for folder in folders:
        parts[folder.parts[depth]].append(folder)
    if not known.isdisjoint(map(fold_name, parts)):
        return [folders]
    if not all(named_split([name]) for name in parts):
        inner = [
            {next(filterfalse(_is_no_class, folder.parts[depth + 1 :]), "") for folder in part}
            for part in parts.values()
        ]
        shared, every = set.intersection(*inner), set.union(*inner)
        # In walk/clip1 and run/clip1, it is the numbered folders that are no classes.
        are_clips = all(map(_DIGIT.search, shared)) and not any(map(_DIGIT.search, parts))
        if len(shared) < 2 or 2 * len(shared) <= len(every) or are_clips:
            return [folders]
        log.info(f"{common}: its folders hold subfolders of the same names, so those subfolders are the classes")
    return [each for part in parts.values() for each in _parts_of_split(part, known)]


def _common_folder(folders: Collection[Path]) -> Path:
    return Path(os.path.commonpath(list(folders)))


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


def _classes_from_paths(splits: Splits, words: NamesFile, diagnostics: Diagnostics) -> dict[Path, int]:
    source, matcher, classes = words.path, _LabelMatcher(words.names), {}
    for images in splits.values():
        # The folders that all paths share say nothing of the classes, unless all the images are of one class.
        common = _common_folder(set(folders_of(images)))
        matches = [matcher.best("/".join(("", *image.parts[len(common.parts) :]))) for image in images]
        if not any(matches):
            matches = [matcher.best(f"/{common.name}/")] * len(images)
        for image, labels in zip(images, matches, strict=True):
            if len(labels) == 1:
                classes[image] = labels[0]
            elif labels:
                found = " and ".join(quote(matcher.labels[label]) for label in labels[:2])
                diagnostics.reject(f"several labels of {source} occur in the path; rename it to hold one", image, found)
            else:
                remedy = "add one to the file's name, or use a detector if the labels are boxes"
                diagnostics.reject(f"no label of {source} occurs in the path; {remedy}", image)
    return classes
