"""The overview: a second pass over a shrunken input, which finds the objects that are too large for the first.

A net that trains on crops learns no object larger than a crop, but it knows the same object when it is shown smaller.
"""

from functools import reduce
from math import lcm
from operator import add
from typing import NamedTuple

import numpy as np

from darknetpy.backends.memory import round_up
from darknetpy.data.transforms.resize import CANVAS
from darknetpy.layers.heads.base import Candidates, Size
from darknetpy.network.model import Model

OVERVIEW_SCOPE = "overview/"  # In an ONNX export, the names of its nodes start with this.


class Overview(NamedTuple):
    factor: int
    inner: Size  # of the shrunken input
    size: Size  # with the padding below and to the right that the net's stride needs
    scale: np.ndarray  # turns a box in fractions of the overview into fractions of the input
    min_sides: np.ndarray  # in fractions of the input; a box counts if it is wider or higher than this

    def of(self, x: np.ndarray) -> np.ndarray:
        """Average blocks of pixels, and pad the result."""
        factor, (height, width) = self.factor, self.inner
        rows = reduce(add, (x[:, :, first : height * factor : factor] for first in range(factor)))
        sums = reduce(add, (rows[..., first : width * factor : factor] for first in range(factor)))
        small = np.full((*x.shape[:2], *self.size), CANVAS, np.float32)
        small[..., :height, :width] = sums / factor**2
        return small

    def counts(self, boxes: np.ndarray) -> np.ndarray:
        """The boxes are in fractions of the input."""
        return np.asarray((boxes[..., 2:] > self.min_sides).any(axis=-1))

    def large_ones(self, found: Candidates) -> Candidates:
        """Return the overview's boxes that count, in fractions of the input."""
        found = found._replace(box=found.box * self.scale)
        return found.take(self.counts(found.box))


def overview_of(model: Model, height: int, width: int) -> Overview | None:
    factor = model.options.overview
    if not (model.is_detector and 1 < factor <= min(height, width)):
        return None
    inner, step = (height // factor, width // factor), lcm(model.stride, model.options.resize_step)
    size = round_up(inner[0], step), round_up(inner[1], step)
    scale = np.tile(np.divide(size, (height, width))[::-1] * factor, 2).astype(np.float32)
    return Overview(factor, inner, size, scale, model.options.overview_from / np.array([width, height], np.float32))
