"""Computes where an augmented image and its boxes land in the net's input. `warp` then moves the pixels."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.resize import Size
from darknetpy.data.transforms.rng import random_scale
from darknetpy.data.transforms.warp import Affine, Region

Rectangle = tuple[float, float, float, float]  # left, top, width, height
_MIN_WINDOW = 0.05  # without a minimum, jitter of 0.5 or more could give a crop window a negative size


class Placement(NamedTuple):
    """The rectangle that the whole image covers, in input pixels. It may extend beyond the input."""

    left: float
    top: float
    width: float
    height: float
    mirrored: bool

    def affine(self, image: Size) -> Affine:
        start, width = self._x_span()
        x_step, y_step = image[0] / width, image[1] / self.height
        return Affine(x_step, 0, (0.5 - start) * x_step - 0.5, 0, y_step, (0.5 - self.top) * y_step - 0.5)

    def boxes(self, boxes: np.ndarray, region: Region, size: Size) -> np.ndarray:
        """Map a sample's boxes into the input, clip them to `region`, and drop those with less than a pixel left."""
        start, width = self._x_span()
        centres = boxes[:, 1:3] * (width, self.height) + (start, self.top)
        halves = boxes[:, 3:5] * (abs(width) / 2, self.height / 2)
        low, high = np.maximum(centres - halves, region[:2]), np.minimum(centres + halves, region[2:])
        sides = high - low
        rows = np.concatenate([boxes[:, :1], (low + sides / 2) / size, sides / size], axis=1, dtype=np.float32)
        return rows[np.minimum(sides[:, 0], sides[:, 1]) >= 1]

    def _x_span(self) -> tuple[float, float]:
        """Return the x of the image's own left edge, and its width, which is negative if it is mirrored."""
        return (self.left + self.width, -self.width) if self.mirrored else (self.left, self.width)


def place_image(rng: Random, settings: AugmentationConfig, image: Size, size: Size) -> Placement:
    rule = _whole_image if settings.whole_image else _window
    left, top, width, height = rule(rng, settings, image, size)
    mirrored = settings.flip and rng.random() < 0.5
    return Placement(size[0] - left - width if mirrored else left, top, width, height, mirrored)


def _window(rng: Random, settings: AugmentationConfig, image: Size, size: Size) -> Rectangle:
    """Jitter each edge of a crop window, and stretch the window to fill the input."""
    ratio = max(settings.resize, 1 / settings.resize) if settings.resize > 0 else 1
    max_inset = (1 - 1 / ratio) / 2 if settings.resize > 1 else 0  # a resize below 1 only makes objects smaller
    zoom = [rng.uniform((1 - ratio) / 2, max_inset) for _ in range(2)]  # shared by the axes, which keeps the aspect
    margins = [0.0, 0.0]
    if settings.letter_box:
        aspect_ratio = image[0] * size[1] / (image[1] * size[0])
        margins = [max(1 / aspect_ratio - 1, 0) / 2, max(aspect_ratio - 1, 0) / 2]
    spans = []
    for side, margin in zip(size, margins, strict=True):
        near, far = (rng.uniform(-settings.jitter, settings.jitter) + inset - margin for inset in zoom)
        if min(1 - near - far, 1 - near, 1 - far) < _MIN_WINDOW:
            near = far = -margin
        length = side / (1 - near - far)
        spans.append((-near * length, length))
    (left, width), (top, height) = spans
    return left, top, width, height


def _whole_image(rng: Random, settings: AugmentationConfig, image: Size, size: Size) -> Rectangle:
    width, height = (side * max(1 + rng.uniform(-settings.jitter, settings.jitter), _MIN_WINDOW) for side in image)
    scale = min(size[0] / width, size[1] / height)
    width, height = width * scale, height * scale
    return rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height), width, height


def mosaic_quadrants(rng: Random, size: Size) -> list[Region]:
    width, height = size
    x, y = (int(side * rng.uniform(0.2, 0.8)) for side in size)
    return [Region(0, 0, x, y), Region(x, 0, width, y), Region(0, y, x, height), Region(x, y, width, height)]


def into_quadrant(placement: Placement, quadrant: Region, size: Size) -> Placement:
    """Shift the image towards the point where the mosaic's quadrants meet, leaving as little padding as possible."""
    left = _shifted(placement.left, placement.width, quadrant.left, quadrant.right, size[0])
    top = _shifted(placement.top, placement.height, quadrant.top, quadrant.bottom, size[1])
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
    """Return a classifier's crop: a `cfg_side` square of the scaled, stretched and rotated image, resized to `size`."""
    min_crop = settings.min_crop or cfg_side
    short_side = rng.randint(*sorted((min_crop, settings.max_crop or min_crop)))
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
