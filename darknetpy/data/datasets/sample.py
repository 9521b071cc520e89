"""One labelled image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

_NO_BOXES, _NO_FLAGS = np.zeros((0, 5), np.float32), np.zeros(0, bool)


class CocoIds(NamedTuple):
    image: int | str
    categories: dict[int, int | str]  # by class
    size: tuple[float, float] | None  # as the file states it, which is what its boxes refer to


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """A detector's sample has `boxes`; a classifier's has `label`.

    `boxes` holds float32 rows (class, x, y, w, h): centre and size as fractions of the upright image, inside it
    and never empty. `difficult` holds one flag for each box. An image from a file of many has its `pixels` here,
    as uint8 HWC, and its number as the last part of `image`.
    """

    image: Path
    boxes: np.ndarray = field(default_factory=lambda: _NO_BOXES)
    difficult: np.ndarray = field(default_factory=lambda: _NO_FLAGS)
    label: int | None = None
    pixels: np.ndarray | None = None
    crowds: np.ndarray = field(default_factory=lambda: _NO_BOXES)  # rows like `boxes`; only scoring reads them
    dropped: tuple[int, ...] = ()  # the classes of labelled boxes that have no area
    coco: CocoIds | None = None

    @property
    def source(self) -> Path | np.ndarray:
        return self.image if self.pixels is None else self.pixels
