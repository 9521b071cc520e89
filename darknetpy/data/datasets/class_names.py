"""A dataset's class names: finding the file that lists them, and numbering them as a model does."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknetpy.data.datasets.descriptions import YAML_SUFFIXES
from darknetpy.data.datasets.files import IMAGE_FOLDERS, fold_name
from darknetpy.data.datasets.inventory import Inventory, split_name
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.data_yaml import DataYaml, read_data_yaml
from darknetpy.formats.names import read_names

Names = tuple[str, ...]

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])")
# Darknet's coco.names keeps Pascal VOC's words for these classes.
_COCO_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_USUAL_NAMES_FILE = re.compile(r".*\.(names|labels)|(classes|labels)\.txt", re.I)
_RARE_NAMES_FILE = re.compile(
    r"(.*[-_. ])?(classes|names|(class|label)[-_ ]?(names|list|map))\.(txt|list|pbtxt)|labels\.list", re.I
)


def declared_names(inventory: Inventory, file: Path) -> Names:
    """Return the names in `file`, checked against the `classes` of the .data file."""
    names = inventory.listed_names or read_names(file)
    if inventory.classes is None or inventory.classes == len(names):
        return names
    mismatch = f"this file has {len(names)} name(s), but {inventory.source} says classes = {inventory.classes}"
    if len(names) < inventory.classes:
        raise DarknetError(f"{mismatch}; add the missing names or correct the count", file)
    warn(f"{mismatch}; the first {inventory.classes} are used", file)
    return names[: inventory.classes]


def sorted_names(found: set[str]) -> Names:
    """Sort the names of classes that have no names file: alphabetically, but with 2 before 10."""
    return tuple(sorted(found, key=lambda name: (not name.isdecimal(), name.isdecimal() and len(name), name)))


def ids_by_name(own: Names, names: Names) -> list[int | None]:
    """Return the index in `names` of each of `own`. An exact match is preferred to a different spelling."""
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    plain = {_plain_spelling(name): index for name, index in exact.items()}
    return [exact.get(name, plain.get(_plain_spelling(name))) for name in own]


def _plain_spelling(name: str) -> str:
    joined = _BETWEEN_WORDS.sub("", fold_name(name))
    return _COCO_SPELLINGS.get(joined, joined)


def model_ids(own: Names, model: Names | None, source: Path, *, numbered: bool) -> list[int]:
    """Return the model's id for each of the dataset's classes. `numbered` says that the dataset orders them."""
    if model is None or own == model:
        return list(range(len(own)))
    ids = ids_by_name(own, model)
    if None not in ids:
        return [index for index in ids if index is not None]
    numbers, could_be_numbers = tuple(map(str, range(len(own)))), numbered and len(own) == len(model)
    is_in_order = all(found in (None, index) for index, found in enumerate(ids))
    if could_be_numbers and is_in_order and numbers in (own, model):  # One side has no names to compare.
        return list(range(len(own)))
    shown = ", ".join(map(quote, model[:5])) + (", ..." if len(model) > 5 else "")
    remedy = "use the dataset and the names that the model was trained on"
    if len(own) == len(model):
        remedy = "if they are the same classes, give the dataset's names, in the model's order, with --names FILE"
    raise DarknetError(
        f"the dataset's class {quote(own[ids.index(None)])} is not among the model's names ({shown}); "
        f"the dataset has {len(own)} classes and the model {len(model)}; {remedy}",
        source,
    )


def is_names_file(file: Path) -> bool:
    return bool(_USUAL_NAMES_FILE.fullmatch(file.name) or _RARE_NAMES_FILE.fullmatch(file.name))


def with_names(inventory: Inventory, root: Path, files: list[Path]) -> Inventory:
    """Use the names file nearest the top, unless the inventory has names, and report names files that disagree."""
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
    names = tuple(map(fold_name, inventory.listed_names or read_names(used)))
    for other in sorted(others):
        own: tuple[str, ...] = ()
        with suppress(DarknetError):
            own = data.names if (data := found[other]) else read_names(other)
        if tuple(map(fold_name, own)) == names:
            continue
        if not is_chosen and _rank(other) == _rank(used):
            raise DarknetError(f"this file and {other} list different classes; remove one of them", used)
        warn(f"these classes differ from those of {used}, which are used; remove the wrong file", other)
    return inventory


def _candidates(files: list[Path]) -> dict[Path, DataYaml | None]:
    found: dict[Path, DataYaml | None] = dict.fromkeys(filter(is_names_file, files))
    for file in (file for file in files if file.suffix.lower() in YAML_SUFFIXES):
        with suppress(DarknetError):  # Other programs keep their settings in YAML too.
            if (data := read_data_yaml(file)) and data.names:
                found[file] = data
    return found


def _rank(file: Path) -> tuple[bool, int, bool]:
    is_yaml = file.suffix.lower() in YAML_SUFFIXES
    return not (is_yaml or _USUAL_NAMES_FILE.fullmatch(file.name)), len(file.parts), not is_yaml
