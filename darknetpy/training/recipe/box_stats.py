"""Statistics of the training boxes as the net sees them: their sizes in input pixels, and their grid cells."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.graph.graph import ceil_div
from darknetpy.layers.heads.assign import cells_of
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.layers.net import ResizeMode
from darknetpy.network.model import Model

MAX_IMAGES = 2000  # a larger dataset is sampled evenly

Item = TypeVar("Item")


class SeenBoxes(NamedTuple):
    image: np.ndarray
    class_id: np.ndarray
    centre: np.ndarray  # as fractions of the input
    size: np.ndarray  # width and height in input pixels

    @property
    def side(self) -> np.ndarray:
        """The side of a square with the same area as each box."""
        return np.sqrt(self.size.prod(axis=1))


def seen_boxes(model: Model, samples: Sequence[Sample]) -> SeenBoxes:
    samples = spread([sample for sample in samples if len(sample.boxes)], MAX_IMAGES)
    rows = np.concatenate([np.zeros((0, 5)), *(sample.boxes for sample in samples)])
    image = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
    _, height, width = model.input_shape
    filled = np.ones((len(samples), 2))  # the share of the input that each image covers
    if model.resize_mode is ResizeMode.LETTERBOX:
        wider = np.array([_aspect(sample) or width / height for sample in samples]) * height / width
        filled = np.minimum(np.stack([wider, 1 / wider], axis=1), 1)
    centres, sizes = (rows[:, 1:3] - 0.5) * filled[image] + 0.5, rows[:, 3:] * filled[image] * (width, height)
    return SeenBoxes(image, rows[:, 0].astype(np.intp), centres, sizes)


def usual_aspect(samples: Sequence[Sample]) -> float:
    """Return the images' median ratio of width to height."""
    return float(np.median([aspect for sample in spread(samples, 200) if (aspect := _aspect(sample))] or [1]))


def finest_grid(model: Model) -> tuple[int, int]:
    """Return the rows and columns of the finest detection grid."""
    heads = model.detector_heads.items()
    return max((h.side, h.side) if isinstance(h, YoloV1) else model.shapes[i][1:] for i, h in heads)


def cell_side(model: Model) -> float:
    """Return the side of a cell of the finest grid, in input pixels."""
    (_, height, width), (rows, columns) = model.input_shape, finest_grid(model)
    return float(np.sqrt(height * width / (rows * columns)))


def sharing_a_cell(model: Model, boxes: SeenBoxes) -> int:
    """Count the boxes whose centre falls in a cell that another box of the image already occupies."""
    cells = np.stack([boxes.image, *cells_of(boxes.centre, *finest_grid(model))], axis=1)
    return len(cells) - len(np.unique(cells, axis=0))


def spread(items: Sequence[Item], limit: int) -> Sequence[Item]:
    return items[:: max(ceil_div(len(items), limit), 1)]


def _aspect(sample: Sample) -> float | None:
    size = sample.size
    return size[0] / max(size[1], 1) if size else None
