"""What the layout readers share: the folder that they search, and the form of their result."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.descriptions import Description
from darknetpy.data.datasets.files import Listing, folders_of
from darknetpy.data.datasets.label_files import LabelFiles
from darknetpy.data.datasets.names_files import NamesFiles
from darknetpy.data.datasets.photos import checked_images, images_and_others, is_output, named_like_masks
from darknetpy.data.datasets.splits import Splits, split_name
from darknetpy.data.datasets.tables import Tables
from darknetpy.data.probe import ImageFacts
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import log


class LabelSources(NamedTuple):
    files: LabelFiles
    tables: Tables

    def __contains__(self, image: object) -> bool:
        return image in self.files or image in self.tables.entries

    @property
    def are_found(self) -> bool:
        return bool(self.files or self.tables.entries)


@dataclass(frozen=True)
class Layout:
    """Where a dataset's parts lie. No label has been read yet, except for those of tables."""

    source: Path
    title: str  # says how it is read
    splits: Splits
    names: NamesFiles
    labels: LabelSources | None  # None if each image has a class instead of boxes
    leftovers: Sequence[Path]  # the files that are neither images nor used
    descriptions: Sequence[Description] = ()


@dataclass
class Search:
    """One search for a dataset. `classification` is None if the dataset is to say which kind it is."""

    path: Path  # as the user gave it
    root: Path
    classification: bool | None
    listing: Listing = field(default_factory=Listing)
    facts: ImageFacts = field(default_factory=ImageFacts)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    descriptions: Sequence[Description] = ()
    explained: set[Path] = field(default_factory=set)  # images that are left out, with a reason that was given

    @cached_property
    def files(self) -> list[Path]:
        return list(self.listing.walk(self.root))

    @cached_property
    def _images_and_others(self) -> tuple[list[Path], list[Path]]:
        return images_and_others(self.files)

    @property
    def others(self) -> list[Path]:
        """The files that are not images."""
        return self._images_and_others[1]

    @cached_property
    def images(self) -> list[Path]:
        return checked_images(*self._images_and_others, self.path)

    def masks_among(self, images: Sequence[Path], *, may_be_classes: bool) -> set[Path]:
        listed = set[Path]().union(*(each.listed for each in self.descriptions))
        return named_like_masks(images, self.root, may_be_classes=may_be_classes) - listed

    def outside_splits(self, images: Sequence[Path]) -> list[Path]:
        """Return the images in no folder such as train/. Only they can mislead the search if we drew them."""
        folders = folders_of(images)
        outside = {each for each in set(folders) if not any(map(split_name, each.parts[len(self.root.parts) :]))}
        return [image for image, folder in zip(images, folders, strict=True) if folder in outside]

    def our_output(self, images: Sequence[Path]) -> list[Path]:
        self.facts.probe(images)
        facts = map(self.facts.__getitem__, images)
        pairs = zip(images, facts, strict=True)
        return [image for image, its in pairs if is_output(image, self.root, its.is_drawn, its.is_crop)]

    def leave_out(self, images: Sequence[Path], unwanted: Container[Path], reason: str) -> list[Path]:
        """Return the other images. A note is enough, since the unwanted ones are seldom meant for training."""
        if dropped := [image for image in images if image in unwanted and image not in self.explained]:
            log.info(f"{dropped[0]}: this image is left out, because {reason} ({len(dropped)} in all)")
        self.explained.update(dropped)
        return [image for image in images if image not in unwanted]


MASK = "it is named like the mask or the thumbnail of another"
DRAWN = "darknetpy drew it"
