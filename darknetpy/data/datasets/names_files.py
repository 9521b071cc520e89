"""Finding the file that names a dataset's classes."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.files import IMAGE_FOLDERS, loosely
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.data.datasets.splits import split_name
from darknetpy.data.datasets.yaml import SUFFIXES
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.data_yaml import DataYaml, read_data_yaml
from darknetpy.formats.names import read_names

_USUAL = re.compile(r".*\.(names|labels)|(classes|labels)\.txt", re.I)
_RARE = re.compile(
    r"(.*[-_. ])?(classes|names|(class|label)[-_ ]?(names|list|map))\.(txt|list|pbtxt)|labels\.list", re.I
)


def is_names_file(file: Path) -> bool:
    return bool(_USUAL.fullmatch(file.name) or _RARE.fullmatch(file.name))


def with_names(inventory: Inventory, root: Path, files: list[Path]) -> Inventory:
    """Takes the names file nearest the top, unless the layout has names, and points out those that differ."""
    found = _candidates(files)
    while not (found or inventory.names_file) and (root.name.lower() in IMAGE_FOLDERS or split_name(root.name)):
        root = root.parent  # The folder is a part of a dataset, such as images/val.
        found = _candidates(sorted(root.glob("[!.]*")))
    is_chosen = bool(inventory.names_file)
    if found and not is_chosen:
        first = min(found, key=_rank)
        data = found[first]
        if inventory.is_described and inventory.classes not in (None, len(data.names if data else read_names(first))):
            warn(f"{inventory.source} has another count of classes, so these names are not used", first)
            return inventory
        inventory = replace(inventory, names_file=first)
        if data:
            inventory = replace(inventory, listed_names=data.names, keypoints=data.keypoints)
    if not (used := inventory.names_file) or not (others := found.keys() - {used.absolute(), inventory.labels_file}):
        return inventory
    names = tuple(map(loosely, inventory.listed_names or read_names(used)))
    for other in sorted(others):
        own: tuple[str, ...] = ()
        with suppress(DarknetError):
            own = data.names if (data := found[other]) else read_names(other)
        if tuple(map(loosely, own)) == names:
            continue
        if not is_chosen and _rank(other) == _rank(used):
            raise DarknetError(
                f"{used} and {other} list different classes; remove one, or name the right one in a .data file"
            )
        warn(f"these classes differ from those of {used}, which are used; remove the wrong file", other)
    return inventory


def _candidates(files: list[Path]) -> dict[Path, DataYaml | None]:
    found: dict[Path, DataYaml | None] = dict.fromkeys(filter(is_names_file, files))
    for file in (file for file in files if file.suffix.lower() in SUFFIXES):
        with suppress(DarknetError):  # Other programs keep their settings in YAML too.
            if (data := read_data_yaml(file)) and data.names:
                found[file] = data
    return found


def _rank(file: Path) -> tuple[bool, int, bool]:
    is_yaml = file.suffix.lower() in SUFFIXES
    return not (is_yaml or _USUAL.fullmatch(file.name)), len(file.parts), not is_yaml
