"""Finding the files that name a dataset's classes, and which of them numbers each folder of labels."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.class_names import Names, ids_by_name
from darknetpy.data.datasets.files import IMAGE_FOLDERS, Listing, absolute, fold_name, read_start
from darknetpy.data.datasets.splits import split_name
from darknetpy.diagnostics import Diagnostics, collecting
from darknetpy.errors import DarknetError
from darknetpy.formats.data_yaml import read_data_yaml
from darknetpy.formats.names import read_names

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_NAME = re.compile(r".*\.(names|labels)|(classes|labels)\.txt", re.I)
_RARE_NAME = re.compile(
    r"(.*[-_. ])?(classes|names|(class|label)[-_ ]?(names|list|map))\.(txt|list|pbtxt)|labels\.list", re.I
)


class NamesFile(NamedTuple):
    path: Path
    names: Names
    keypoints: bool = False  # they follow the box in each line of its labels


class NamesFiles(tuple[NamesFile, ...]):
    """The files in use. There are several if the dataset joins downloads that each number their own classes."""

    @property
    def names(self) -> Names:
        """The first file's names, and then those that only later files have."""
        names = self[0].names if self else ()
        for file in self[1:]:
            names += tuple(
                name for name, i in zip(file.names, ids_by_name(file.names, names), strict=True) if i is None
            )
        return names

    def of(self, folder: Path) -> NamesFile | None:
        """Return the file that numbers the labels in this folder: the only one, or else the nearest above them."""
        if len(self) < 2:
            return next(iter(self), None)
        above = [file for file in self if _covers(file.path, folder)]
        return max(above, key=lambda file: len(file.path.parts), default=self[0])


def is_names_file(file: Path) -> bool:
    is_named = _USUAL_NAME.fullmatch(file.name) or _RARE_NAME.fullmatch(file.name)
    return bool(is_named) and not read_start(file, 2).startswith(('{"', "{\n"))  # Edge Impulse's .labels are JSON.


def choose_names_files(
    listing: Listing,
    root: Path,
    files: Sequence[Path],
    stated: Sequence[NamesFile],
    label_folders: Collection[Path],
    diagnostics: Diagnostics,
) -> NamesFiles:
    """Use those that a .data or YAML file has `stated`, or else the nearest to the top, and report the unused ones.

    A further file numbers the `label_folders` below it, if none above it does or if it only reorders those classes.
    """
    found = _candidates(files)
    while not (found or stated) and (root.name.lower() in IMAGE_FOLDERS or split_name(root.name)):
        root = root.parent  # The folder is a part of a dataset, such as images/val.
        found = _candidates(listing[root].shown_files)

    def has_labels(path: Path) -> bool:
        return any(_covers(path, folder) for folder in label_folders)

    def rank(path: Path) -> tuple[bool, int, bool, bool]:
        is_yaml = path.suffix.lower() in YAML_SUFFIXES
        return not (is_yaml or _USUAL_NAME.fullmatch(path.name)), len(path.parts), not has_labels(path), not is_yaml

    others = sorted(found.keys() - {absolute(file.path) for file in stated}, key=lambda path: (rank(path), path))
    chosen = list(stated) or [found[path] or NamesFile(path, read_names(path)) for path in others[:1]]
    agreeing = []
    for path in others[not stated :]:
        own, used = found[path] or NamesFile(path, _quiet_names(path)), NamesFiles(chosen).of(path.parent) or chosen[0]
        is_below, is_beside = _covers(used.path, path.parent), used.path.parent == path.parent
        if tuple(map(fold_name, own.names)) == tuple(map(fold_name, used.names)):
            agreeing += [own] * (not is_below)
        elif not stated and has_labels(path) and not is_beside and _numbers_its_own(own, used, is_below):
            chosen.append(own)
        elif not stated and rank(path) == rank(used.path):
            raise DarknetError(
                f"this file and {path} list different classes; keep the one that the labels were made with", used.path
            )
        else:
            diagnostics.warn(
                f"these classes differ from those of {used.path}, which number the labels; check that this is right",
                path,
            )
    chosen += agreeing * (len(chosen) > 1)
    for folder in label_folders if len(chosen) > 1 else ():
        if not any(_covers(file.path, folder) for file in chosen):
            message = f"{chosen[0].path} and {chosen[1].path} list different classes; copy these labels' own list here"
            diagnostics.reject(message, folder)
    return NamesFiles(chosen)


def _numbers_its_own(own: NamesFile, other: NamesFile, is_below: bool) -> bool:
    if not is_below:
        return bool(own.names)
    ids = ids_by_name(own.names, other.names)
    return None not in ids and ids != list(range(len(ids)))


def _covers(names_file: Path, folder: Path) -> bool:
    return folder.is_relative_to(absolute(names_file).parent)


def _candidates(files: Sequence[Path]) -> dict[Path, NamesFile | None]:
    """Only YAML has to be read to know whether it names classes."""
    found: dict[Path, NamesFile | None] = dict.fromkeys(filter(is_names_file, files))
    for file in (file for file in files if file.suffix.lower() in YAML_SUFFIXES):
        with suppress(DarknetError):  # Other programs keep their settings in YAML too.
            if (data := read_data_yaml(file)) and data.names:
                found[file] = NamesFile(file, data.names, data.keypoints)
    return found


def _quiet_names(path: Path) -> Names:
    with collecting():  # The file may be no list of names at all, which counts as one that differs.
        return read_names(path)
    return ()
