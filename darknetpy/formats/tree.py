"""Class trees (`name parent` on each line) and class maps (one new id on each line)."""

from collections.abc import Iterator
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
    """Parents come before their children, and a root's is -1. Each run of equal parents is one softmax group."""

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
        """The nodes at each depth below the roots, with their parents."""
        depths: list[int] = []
        for parent in self.parents:
            depths.append(0 if parent < 0 else depths[parent] + 1)
        by_depth = np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])
        parents = np.array(self.parents)
        return [(nodes, parents[nodes]) for nodes in by_depth[1:]]


def read_tree(path: Path) -> Tree:
    parents: list[int] = []
    for line, words in _records(path, "tree"):
        parent = _integer(words[1]) if len(words) == 2 else None
        if parent is None or not -1 <= parent < len(parents):
            raise DarknetError(
                f"found {' '.join(words)[:60]!r}; write `name parent`,"
                " where the parent is -1 for a root, or else the number of an earlier entry, counted from 0",
                Location(path, line),
            )
        parents.append(parent)
    return Tree(tuple(parents))


def read_map(path: Path, classes: int) -> tuple[int, ...]:
    ids = []
    for line, words in _records(path, "map"):
        new_id = _integer(words[0]) if len(words) == 1 else None
        if new_id is None or not 0 <= new_id < classes:
            raise DarknetError(
                f"found {' '.join(words)[:60]!r}; write one class id in 0..{classes - 1} on each line",
                Location(path, line),
            )
        ids.append(new_id)
    return tuple(ids)


def _records(path: Path, kind: str) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path, kind, LIMIT_MB)
    if not text.strip():
        raise DarknetError(f"the {kind} file is empty; it needs a line for each class", path)
    return ((line, content.split()) for line, content in enumerate(text.split("\n"), 1) if content.strip())


def _integer(word: str) -> int | None:
    try:
        return int(word)
    except ValueError:
        return None
