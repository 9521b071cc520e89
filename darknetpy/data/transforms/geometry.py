"""Where a training image lands in the net's input. Geometry only: no pixel is touched here."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.rng import random_scale
from darknetpy.data.transforms.warp import Affine, Region

Size = tuple[int, int]  # width, height

# Jitter of 0.5 or more could turn a window inside out.
_SMALLEST_WINDOW = 0.05


class Placement(NamedTuple):
    """The whole image's rectangle, in pixels of the input. It may reach outside."""

    left: float
    top: float
    width: float
    height: float
    mirrored: bool

    def affine(self, image: Size) -> Affine:
        start, width = self._across()
        x_step, y_step = image[0] / width, image[1] / self.height
        return Affine(x_step, 0, (0.5 - start) * x_step - 0.5, 0, y_step, (0.5 - self.top) * y_step - 0.5)

    def boxes(self, boxes: np.ndarray, region: Region, size: Size) -> np.ndarray:
        """A sample's rows as the net sees them: cut to `region`, and dropped if less than a pixel is left."""
        start, width = self._across()
        centres = boxes[:, 1:3] * (width, self.height) + (start, self.top)
        halves = boxes[:, 3:5] * (abs(width) / 2, self.height / 2)
        low, high = np.maximum(centres - halves, region[:2]), np.minimum(centres + halves, region[2:])
        sides = high - low
        rows = np.concatenate([boxes[:, :1], (low + sides / 2) / size, sides / size], axis=1, dtype=np.float32)
        return rows[np.minimum(sides[:, 0], sides[:, 1]) >= 1]

    def _across(self) -> tuple[float, float]:
        """Where the image's own left edge is, and the signed distance to its right edge."""
        return (self.left + self.width, -self.width) if self.mirrored else (self.left, self.width)


def place_image(rng: Random, settings: AugmentationConfig, image: Size, size: Size) -> Placement:
    rule = _whole_image if settings.whole_image else _window
    left, top, width, height = rule(rng, settings, image, size)
    mirrored = settings.flip and rng.random() < 0.5
    return Placement(size[0] - left - width if mirrored else left, top, width, height, mirrored)


def _window(rng: Random, settings: AugmentationConfig, image: Size, size: Size) -> tuple[float, float, float, float]:
    """Each edge of a window on the image moves at random, and the window is stretched to the input."""
    ratio = max(settings.resize, 1 / settings.resize) if settings.resize > 0 else 1
    inmost = (1 - 1 / ratio) / 2 if settings.resize > 1 else 0  # a resize below 1 only makes objects smaller
    zoom = [rng.uniform((1 - ratio) / 2, inmost) for _ in range(2)]  # shared by the axes, which keeps the aspect
    margins = [0.0, 0.0]
    if settings.letter_box:
        wider = image[0] * size[1] / (image[1] * size[0])
        margins = [max(1 / wider - 1, 0) / 2, max(wider - 1, 0) / 2]
    spans = []
    for side, margin in zip(size, margins, strict=True):
        near, far = (rng.uniform(-settings.jitter, settings.jitter) + inwards - margin for inwards in zoom)
        if min(1 - near - far, 1 - near, 1 - far) < _SMALLEST_WINDOW:
            near = far = -margin
        length = side / (1 - near - far)
        spans.append((-near * length, length))
    (left, width), (top, height) = spans
    return left, top, width, height


def _whole_image(
    rng: Random, settings: AugmentationConfig, image: Size, size: Size
) -> tuple[float, float, float, float]:
    width, height = (side * max(1 + rng.uniform(-settings.jitter, settings.jitter), _SMALLEST_WINDOW) for side in image)
    scale = min(size[0] / width, size[1] / height)
    width, height = width * scale, height * scale
    return rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height), width, height


def mosaic_tiles(rng: Random, size: Size) -> list[Region]:
    width, height = size
    x, y = (int(side * rng.uniform(0.2, 0.8)) for side in size)
    return [Region(0, 0, x, y), Region(x, 0, width, y), Region(0, y, x, height), Region(x, y, width, height)]


def into_tile(placement: Placement, tile: Region, size: Size) -> Placement:
    """Move the corner of what the input shows to where the tiles meet, leaving as little padding as can be."""
    left = _shifted(placement.left, placement.width, tile.left, tile.right, size[0])
    top = _shifted(placement.top, placement.height, tile.top, tile.bottom, size[1])
    return placement._replace(left=left, top=top)


def _shifted(start: float, length: float, low: int, high: int, side: int) -> float:
    if high < side:
        return start - (side - high) + min(max(side - start - length, 0), side - high)
    return start + low - min(max(start, 0), low)


def cutmix_patch(rng: Random, size: Size) -> Region:
    width, height = (int(side * rng.uniform(0.3, 0.8)) for side in size)
    left, top = rng.randint(0, size[0] - width), rng.randint(0, size[1] - height)
    return Region(left, top, left + width, top + height)


def random_crop(rng: Random, settings: AugmentationConfig, image: Size, size: Size, cfg_side: int) -> Affine:
    """A classifier's view: a square of `cfg_side` from the scaled, stretched and turned image, squeezed to `size`."""
    least = settings.min_crop or cfg_side
    short_side = rng.randint(*sorted((least, settings.max_crop or least)))
    aspect = random_scale(rng, settings.aspect)
    y_step = min(image[1], image[0] * aspect) / short_side
    x_step = y_step * aspect
    x_slack, y_slack = max(image[0] - cfg_side * x_step, 0) / 2, max(image[1] - cfg_side * y_step, 0) / 2
    x_step *= cfg_side / size[0] * (-1 if settings.flip and rng.random() < 0.5 else 1)
    y_step *= cfg_side / size[1]
    x = rng.uniform(-x_slack, x_slack) - (size[0] - 1) / 2 * x_step
    y = rng.uniform(-y_slack, y_slack) - (size[1] - 1) / 2 * y_step
    angle = math.radians(rng.uniform(-settings.angle, settings.angle))
    cos, sin = math.cos(angle), math.sin(angle)
    x0, y0 = cos * x - sin * y + (image[0] - 1) / 2, sin * x + cos * y + (image[1] - 1) / 2
    return Affine(cos * x_step, -sin * y_step, x0, sin * x_step, cos * y_step, y0)
