"""Matching classes by name: a dataset's with a model's, or those of one download with another's."""

import re
from collections.abc import Sequence
from pathlib import Path

from darknetpy.data.datasets.files import fold_name
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError

Names = tuple[str, ...]

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])")
# Darknet's coco.names keeps Pascal VOC's words for these classes.
_COCO_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def are_numbers(names: Sequence[str]) -> bool:
    """Tell whether each class is named by its own id."""
    return all(name.lstrip("0") == str(index).lstrip("0") for index, name in enumerate(names))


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
