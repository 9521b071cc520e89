"""What is known about a dataset once its files are found, and the names of its splits."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError, combine_errors
from darknetpy.formats.labels.ground_truth import Id, Labels

Splits = dict[str, list[Path]]
SPLITS = ("train", "valid", "test")
_SPLIT = re.compile(r"(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))(?:\d{4})?", re.IGNORECASE)


class TableEntry(NamedTuple):
    """One image's entry in a label table. Only COCO's tables have ids."""

    labels: Labels
    image_id: Id | None
    categories: dict[Id, str]


@dataclass(frozen=True)
class Inventory:
    source: Path
    splits: Splits
    names_file: Path | None = None
    labels_file: Path | None = None  # the words to look for in a classifier's paths, if they are not its names
    classes: int | None = None
    missing: dict[str, DarknetError] = field(default_factory=dict)
    listed_names: tuple[str, ...] = ()  # the names, if `names_file` is YAML or a label table
    entries: dict[Path, TableEntry] = field(default_factory=dict)  # by image
    keypoints: bool = False  # they follow the box in each label line
    label_files: dict[Path, list[Path]] = field(default_factory=dict)  # by image
    unread: tuple[Path, ...] = ()  # other files of the dataset that may hold labels
    unread_splits: Sequence[Path] = ()  # those among them that list the images of a split
    is_described: bool = False  # a .data or YAML file names the splits

    @property
    def images(self) -> list[Path]:
        return list(dict.fromkeys(image for images in self.splits.values() for image in images))


def readable_splits(
    named: Collection[str], images_of: Callable[[str], list[Path]]
) -> tuple[Splits, dict[str, DarknetError]]:
    """Return the images of each split, and the errors of the unreadable ones, which are raised only on use."""
    splits, missing = {}, {}
    for split in (split for split in SPLITS if split in named):
        try:
            splits[split] = images_of(split)
        except DarknetError as error:
            missing[split] = error
    if missing and not splits:
        raise combine_errors(missing.values())
    return splits, missing


def split_name(word: str) -> str | None:
    """Return the split that a folder or a list is named after, such as "valid" for "val2017"."""
    match = _SPLIT.fullmatch(word)
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None
