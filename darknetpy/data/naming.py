"""A data set's class names, and how its classes are numbered for a model."""

import unicodedata
from pathlib import Path

from darknetpy.data.layouts import Layout
from darknetpy.errors import DarknetError, log
from darknetpy.formats.faults import quote
from darknetpy.formats.names import read_names

Names = tuple[str, ...]


def declared_names(layout: Layout, file: Path) -> Names:
    """The names in `file`, checked against the `classes` of the .data file."""
    names = layout.listed_names or read_names(file)
    if layout.classes is None or layout.classes == len(names):
        return names
    mismatch = f"{file} has {len(names)} name(s), but {layout.source} says classes = {layout.classes}"
    if len(names) < layout.classes:
        raise DarknetError(f"{mismatch}; add the missing names or correct the count")
    log.warning(f"{mismatch}; the first {layout.classes} are used")
    return names[: layout.classes]


def sorted_names(found: set[str]) -> Names:
    """The order of classes that have no names file: alphabetical, but 2 before 10."""
    return tuple(sorted(found, key=lambda name: (not name.isdecimal(), name.isdecimal() and len(name), name)))


def loosely(name: str) -> str:
    """The same for any letter case, and for the decomposed accents of macOS's file names."""
    return unicodedata.normalize("NFC", name.casefold())


def ids_by_name(own: Names, names: Names) -> list[int | None]:
    """Where each of `own` stands in `names`. An exact match comes before a loose one."""
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    folded = {loosely(name): index for name, index in exact.items()}
    return [exact.get(name, folded.get(loosely(name))) for name in own]


def model_ids(own: Names, model: Names | None, source: Path, *, numbered: bool) -> list[int]:
    """The model's id for each of the data's classes. `numbered` says that the data gives its classes an order."""
    if model is None or own == model:
        return list(range(len(own)))
    ids = ids_by_name(own, model)
    if None not in ids:
        return [index for index in ids if index is not None]
    unknown = f"{source}: the data's class {quote(own[ids.index(None)])} is not among the model's names"
    if numbered and len(own) == len(model):
        log.warning(f"{unknown}; both have {len(own)} classes, so they are matched by number")
        return list(range(len(own)))
    shown = ", ".join(map(quote, model[:5])) + (", ..." if len(model) > 5 else "")
    raise DarknetError(
        f"{unknown} ({shown}); the data has {len(own)} classes and the model {len(model)}; "
        "use the data and the names that the model was trained on"
    )
