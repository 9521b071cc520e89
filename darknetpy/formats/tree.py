"""Reads class trees (`name parent` on each line) and class maps (one new class id on each line)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import read_text

LIMIT_MB = 16


@dataclass(frozen=True)
class Tree:
    """A class hierarchy. Parents precede children, a root's parent is -1, and adjacent siblings share a softmax."""

    parents: tuple[int, ...]

    @cached_property
    def group_sizes(self) -> tuple[int, ...]:
        return tuple(len(list(run)) for _, run in groupby(self.parents))

    @cached_property
    def group_starts(self) -> np.ndarray:
        return np.cumsum((0, *self.group_sizes[:-1]))

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.parents)), self.parents)

    @cached_property
    def levels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return (nodes, their parents) for each depth below the roots."""
        depths: list[int] = []
        for parent in self.parents:
            depths.append(0 if parent < 0 else depths[parent] + 1)
        by_depth = np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])
        parents = np.array(self.parents)
        return [(nodes, parents[nodes]) for nodes in by_depth[1:]]


def read_tree(path: Path) -> Tree:
    remedy = "`name parent`, where the parent is -1 for a root, or else the number of an earlier entry, counted from 0"
    return Tree(_read_ids(path, "tree", columns=2, allowed=lambda entry: range(-1, entry), remedy=remedy))


def read_map(path: Path, classes: int) -> tuple[int, ...]:
    remedy = f"one class id in 0..{classes - 1} on each line"
    return _read_ids(path, "map", columns=1, allowed=lambda _: range(classes), remedy=remedy)


def _read_ids(path: Path, kind: str, columns: int, allowed: Callable[[int], range], remedy: str) -> tuple[int, ...]:
    """Return the integer that ends each non-blank line. `allowed(n)` is the valid range for entry n."""
    ids: list[int] = []
    for line, content in enumerate(read_text(path, kind, LIMIT_MB).split("\n"), 1):
        if words := content.split():
            value = _integer(words[-1]) if len(words) == columns else None
            if value is None or value not in allowed(len(ids)):
                raise DarknetError(f"found {' '.join(words)[:60]!r}; write {remedy}", Location(path, line))
            ids.append(value)
    if not ids:
        raise DarknetError(f"the {kind} file is empty; it needs a line for each class", path)
    return tuple(ids)


def _integer(word: str) -> int | None:
    try:
        return int(word)
    except ValueError:
        return None
