"""A data set's class names, and how its classes are numbered for a model."""

import re
from pathlib import Path

from darknetpy.data.datasets.files import loosely
from darknetpy.data.datasets.inventory import Inventory
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log
from darknetpy.formats.names import read_names

Names = tuple[str, ...]

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])")
# Darknet's coco.names keeps Pascal VOC's words for these classes.
_COCO_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def declared_names(inventory: Inventory, file: Path) -> Names:
    """The names in `file`, checked against the `classes` of the .data file."""
    names = inventory.listed_names or read_names(file)
    if inventory.classes is None or inventory.classes == len(names):
        return names
    mismatch = f"{file} has {len(names)} name(s), but {inventory.source} says classes = {inventory.classes}"
    if len(names) < inventory.classes:
        raise DarknetError(f"{mismatch}; add the missing names or correct the count")
    log.warning(f"{mismatch}; the first {inventory.classes} are used")
    return names[: inventory.classes]


def sorted_names(found: set[str]) -> Names:
    """The order of classes that have no names file: alphabetical, but 2 before 10."""
    return tuple(sorted(found, key=lambda name: (not name.isdecimal(), name.isdecimal() and len(name), name)))


def ids_by_name(own: Names, names: Names) -> list[int | None]:
    """Where each of `own` stands in `names`. An exact match comes before one that is spelled in another way."""
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    plain = {_plain_spelling(name): index for name, index in exact.items()}
    return [exact.get(name, plain.get(_plain_spelling(name))) for name in own]


def _plain_spelling(name: str) -> str:
    joined = _BETWEEN_WORDS.sub("", loosely(name))
    return _COCO_SPELLINGS.get(joined, joined)


def model_ids(own: Names, model: Names | None, source: Path, *, numbered: bool) -> list[int]:
    """The model's id for each of the data's classes. `numbered` says that the data gives its classes an order."""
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
    remedy = "use the data and the names that the model was trained on"
    if len(own) == len(model):
        remedy = "if they are the same classes, give the data's names, in the model's order, with --names FILE"
    raise DarknetError(
        f"the data's class {quote(own[ids.index(None)])} is not among the model's names ({shown}); "
        f"the data has {len(own)} classes and the model {len(model)}; {remedy}",
        source,
    )
