"""What is known of a dataset once its files are found."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.splits import SPLITS
from darknetpy.errors import DarknetError, combine_errors
from darknetpy.formats.labels.ground_truth import Id, Labels

Splits = dict[str, list[Path]]


class CocoEntry(NamedTuple):
    """One image's part of a label table. Only COCO's tables have ids."""

    labels: Labels
    image_id: Id | None
    categories: dict[Id, str]


@dataclass(frozen=True)
class Inventory:
    source: Path
    splits: Splits
    names_file: Path | None = None
    labels_file: Path | None = None  # a classifier's words to look for in paths, where they differ from its names
    classes: int | None = None
    missing: dict[str, DarknetError] = field(default_factory=dict)
    listed_names: tuple[str, ...] = ()  # where `names_file` is YAML or a label table
    coco: dict[Path, CocoEntry] = field(default_factory=dict)  # by image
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
    """An unreadable split is an error only when it is used: a model is often tested without its training set."""
    splits, missing = {}, {}
    for split in (split for split in SPLITS if split in named):
        try:
            splits[split] = images_of(split)
        except DarknetError as error:
            missing[split] = error
    if missing and not splits:
        raise combine_errors(missing.values())
    return splits, missing
