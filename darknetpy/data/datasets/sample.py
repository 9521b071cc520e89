"""One labelled image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.data.probe import Facts
from darknetpy.diagnostics import report_each

NO_BOXES, _NO_FLAGS, _NO_FACTS = np.zeros((0, 5), np.float32), np.zeros(0, bool), Facts()


class CocoIds(NamedTuple):
    image: int | str
    categories: dict[int, int | str]  # by class
    size: tuple[float, float] | None  # as the file states it, which is what its boxes refer to


class LabelOrigin(NamedTuple):
    """Where an image's boxes are written."""

    file: Path
    lines: np.ndarray  # of each box; in JSON, its index in the list of this name
    list_name: str
    image_line: int | str | None  # in a file of many images
    has_pixels: bool  # and not Darknet's fractions

    def line_of(self, box: int | None) -> int | str | None:
        if box is None:
            return self.image_line
        return f"{self.list_name}[{self.lines[box]}]" if self.list_name else int(self.lines[box])


@dataclass(eq=False, slots=True)
class Sample:
    """A detector's sample has `boxes`; a classifier's has `label`.

    `boxes` holds float32 rows (class, x, y, w, h): centre and size as fractions of the upright image, inside it
    and never empty. `difficult` holds one flag for each box. An image from a file of many has no `facts`. It has its
    `pixels` here, as uint8 HWC, and its number as the last part of `image`.
    """

    image: Path
    boxes: np.ndarray = field(default_factory=lambda: NO_BOXES)
    difficult: np.ndarray = field(default_factory=lambda: _NO_FLAGS)
    label: int | None = None
    pixels: np.ndarray | None = None
    crowds: np.ndarray = field(default_factory=lambda: NO_BOXES)  # rows like `boxes`; only scoring reads them
    dropped: tuple[int, ...] = ()  # the classes of labelled boxes that have no area
    coco: CocoIds | None = None
    facts: Facts = _NO_FACTS
    origin: LabelOrigin | None = None

    @property
    def source(self) -> Path | np.ndarray:
        return self.image if self.pixels is None else self.pixels

    @property
    def size(self) -> tuple[int, int] | None:
        """The upright width and height, or None if the image cannot be read."""
        if self.pixels is not None:
            return self.pixels.shape[1], self.pixels.shape[0]
        return (self.facts.width, self.facts.height) if self.facts.width else None

    @property
    def digest(self) -> bytes:
        return self.facts.digest if self.pixels is None else hashlib.sha256(self.pixels.tobytes()).digest()


def readable_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples whose images can be decoded, and give one warning for the rest."""
    readable = [sample for sample in samples if not sample.facts.error]
    errors = {sample: error for sample in samples if (error := sample.facts.error)}
    heading = f"none of the {len(samples)} images can be decoded"
    if readable:
        boxes = sum(len(sample.boxes) for sample in errors)
        lost = f"{boxes} box(es)" if boxes else "labels"
        heading = f"{len(errors)} image(s) cannot be decoded, and are left out with their {lost}"
    report_each(heading, list(errors.values()), fatal=not readable)
    return readable
