"""Training a detector on crops. A crop costs less than a whole image, and one around an object teaches more."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.geometry import Placement
from darknetpy.data.transforms.resize import Size
from darknetpy.data.transforms.warp import Region

CLASS_POWER = 0.3  # A class is drawn in proportion to this power of its count of boxes, which favours rare classes.
OVERVIEW_SHARE = 0.05  # of the other crops, which are shrunk too
OVERVIEW_POWERS = (0.5, 1)  # A crop shrinks by the overview's factor to a power in this range.
OVERHANG = 0.05  # how far a crop may reach past the image's edge, as a share of the crop


class CropSampler:
    """Chooses where crops lie. `input_size` is the cfg's, which sets the scale that images are seen at."""

    def __init__(self, samples: Sequence[Sample], settings: AugmentationConfig, input_size: Size) -> None:
        self._settings, self._input_size = settings, input_size
        objects = defaultdict(list)
        for sample in samples:
            for index, class_id in enumerate(sample.boxes[:, 0].tolist()):
                objects[class_id].append((sample, index))
        self._classes = list(objects.values())
        self._weights = [len(own) ** CLASS_POWER for own in self._classes]

    def choose(self, rng: Random, sample: Sample) -> tuple[Sample, np.ndarray | None]:
        """Return a sample and the box to crop around, or else the given sample and no box."""
        if not self._classes or rng.random() >= self._settings.object_crops:
            return sample, None
        sample, index = rng.choice(rng.choices(self._classes, self._weights)[0])
        return sample, sample.boxes[index, 1:]

    def place(self, rng: Random, image: Size, box: np.ndarray | None, region: Region) -> Placement:
        """Scale the image about as inference will, and move it so that `region` shows the box.

        With an overview, a box that does not fit is shown at the overview's scale, and so are a few other crops.
        """
        settings = self._settings
        scales = [input_side / side for input_side, side in zip(self._input_size, image, strict=True)]
        zoom = settings.resize ** rng.uniform(-1, 1) if settings.resize else 1
        scales = [min(scales)] * 2 if settings.letter_box else scales
        width, height = (
            side * scale * zoom * (1 + settings.jitter) ** rng.uniform(-1, 1)
            for side, scale in zip(image, scales, strict=True)
        )
        mirrored = settings.flip and rng.random() < 0.5
        x, y, w, h = (0.5, 0.5, 1, 1) if box is None else box.tolist()
        if settings.overview > 1:
            excess = max(w * width / (region.right - region.left), h * height / (region.bottom - region.top))
            if (box is not None and excess > 1) or rng.random() < OVERVIEW_SHARE:
                shrink = settings.overview ** rng.uniform(*OVERVIEW_POWERS)
                shrink = shrink if box is None else max(shrink, excess)
                width, height = width / shrink, height / shrink
        left = _offset(rng, width, region.right - region.left, 1 - x if mirrored else x, w)
        top = _offset(rng, height, region.bottom - region.top, y, h)
        return Placement(region.left + left, region.top + top, width, height, mirrored)


def _offset(rng: Random, length: float, window: int, centre: float, side: float) -> float:
    """Return where an image of this length starts in a window, so that it fills the window and shows the box."""
    low, high = sorted((window - length, 0))
    first, last = sorted((-(centre - side / 2) * length, window - (centre + side / 2) * length))
    return rng.uniform(max(first, low - OVERHANG * window), min(last, high + OVERHANG * window))


def visible_boxes(placement: Placement, boxes: np.ndarray, region: Region, size: Size, least: float) -> np.ndarray:
    """Return the rows as the net sees them, without the boxes of which the crop shows less than the `least` share."""
    numbered = np.column_stack([np.arange(len(boxes)), boxes[:, 1:]])
    rows = placement.boxes(numbered, region, size)
    whole = boxes[rows[:, 0].astype(int)]
    rows[:, 0] = whole[:, 0]
    areas = whole[:, 3] * whole[:, 4] * placement.width * placement.height
    return rows[rows[:, 3] * rows[:, 4] * math.prod(size) >= least * areas]
