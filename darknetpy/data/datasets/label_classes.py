"""Numbering the classes of a detection dataset, whose label files may number them or name them."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.class_names import Names, ids_by_name, model_ids, sorted_names
from darknetpy.data.datasets.files import fold_name, folders_of
from darknetpy.data.datasets.label_geometry import CLASS, LINE, rows_of
from darknetpy.data.datasets.layouts.base import Layout
from darknetpy.data.datasets.parsed_labels import Labels
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, warn

MAX_UNNAMED_CLASSES = 10_000
UNKNOWN = -1


class Numbering:
    """The dataset's class names, and each row's class among them. With a model's names, they are the model's."""

    def __init__(
        self, layout: Layout, labels: Sequence[Labels], model_names: Names | None, diagnostics: Diagnostics
    ) -> None:
        self._files, self._diagnostics = layout.names, diagnostics
        numbered = [each for each in labels if each.header.names is None and each.rows]
        self._numbers = np.unique(rows_of(numbered)[0][:, CLASS])
        named = [each for each in labels if each.header.names and each.rows]
        rows, owner = rows_of(named)
        pairs = zip(owner.tolist(), rows[:, CLASS].astype(int).tolist(), strict=True)
        words = sorted_names({(named[index].header.names or ())[number] for index, number in pairs})
        if layout.names:
            self._own = layout.names.names
        elif not words:
            self._own = model_names or self._numbers_as_names(layout)
        elif not numbered:
            self._own = words
            _warn_of_similar_names(words, layout.source, diagnostics)
        elif model_names:
            self._own = model_names
        else:
            remedy = "add a classes.txt that lists the names in the order of the numbers"
            raise DarknetError(
                f"this file numbers its classes and {named[0].file} names them; {remedy}", numbered[0].file
            )
        self._ids = model_ids(self._own, model_names, layout.source, numbered=bool(layout.names))
        self.names = model_names or self._own

    def ids_of(self, names: Sequence[str]) -> list[int]:
        return [UNKNOWN if index is None else self._ids[index] for index in ids_by_name(tuple(names), self._own)]

    def classes(self, rows: np.ndarray, owner: np.ndarray, labels: Sequence[Labels]) -> np.ndarray:
        """Return the class of each row of `rows_of(labels)`, or UNKNOWN."""
        lists = self._lists_of(labels)
        tables = {names: self._ids if names is None else self.ids_of(names) for names in set(lists)}
        starts = dict(zip(tables, accumulate(map(len, tables.values()), initial=0), strict=False))
        start, count = (
            np.array(each, np.intp)[owner] for each in ([starts[n] for n in lists], [len(tables[n]) for n in lists])
        )
        flat = np.array([*(i for table in tables.values() for i in table), UNKNOWN])
        return flat[np.where(rows[:, CLASS] < count, start + rows[:, CLASS], -1).astype(np.intp)]

    def reject(self, row: np.ndarray, labels: Labels) -> None:
        """Report a row of an unknown class."""
        file, number = self._files.of(labels.file.parent), int(row[CLASS])
        source, where = file.path if file else "the names", labels.where(row[LINE])
        if labels.header.names is not None:
            message = f"this class is not in {source}; add it there or correct the label"
            self._diagnostics.reject(message, where, quote(labels.header.names[number]))
            return
        remedy = f"correct the label or add the class to {source}"
        if 0 not in self._numbers[:1]:
            remedy = "no label uses 0, so the ids may start at 1: subtract 1 from each"
        message = f"the id is outside the allowed range 0..{len(file.names if file else self._ids) - 1}; {remedy}"
        self._diagnostics.reject(message, where, f"class {number}")

    def _lists_of(self, labels: Sequence[Labels]) -> list[Names | None]:
        """Return the names that each one's class column counts in, or None for the dataset's own."""
        of_folder = cache(lambda folder: file.names if folder and (file := self._files.of(folder)) else None)
        folders = folders_of([each.file for each in labels]) if len(self._files) > 1 else [None] * len(labels)
        pairs = zip(labels, folders, strict=True)
        return [of_folder(folder) if each.header.names is None else tuple(each.header.names) for each, folder in pairs]

    def _numbers_as_names(self, layout: Layout) -> Names:
        stated = next((each.classes for each in layout.descriptions), None)
        count = stated or int(min(self._numbers.max(initial=-1) + 1, MAX_UNNAMED_CLASSES))
        if count:
            doubt = "" if stated or 0 in self._numbers else "; no label uses 0, so check that the ids do not start at 1"
            warn(f"there is no .names file, so the classes are named 0 to {count - 1}{doubt}", layout.source)
        return tuple(str(index) for index in range(count))


def _warn_of_similar_names(names: Names, source: Path, diagnostics: Diagnostics) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(fold_name(name), name)) != name:
            message = "these are taken as two classes; to merge them, list each class once in a .names file"
            diagnostics.warn(message, source, f"{quote(first)} and {quote(name)}")
