"""Preprocessing an image into a network's input, as the model's cfg asks."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from darknetpy.data.images import ImageReader, ImageSize, ImageSource
from darknetpy.data.transforms.resize import resize_to_input
from darknetpy.network.model import Model

# Jitter and `random` enlarge images, so `antialias` leaves a large one at this multiple of the input's size.
ANTIALIAS_MARGIN = 1.5


class Prepared(NamedTuple):
    """An image that has already been read with the model's settings. `size` is that before any shrinking."""

    pixels: np.ndarray | Image.Image
    size: ImageSize


Input = ImageSource | Prepared


def smooth_side(model: Model) -> int:
    """Return the length below which `antialias` does not shrink an image's short side."""
    _, height, width = model.input_shape
    return max(int(ANTIALIAS_MARGIN * max(height, width)), 0 if model.is_detector else model.options.max_crop)


def reader_of(model: Model) -> ImageReader:
    options = model.options
    min_side = smooth_side(model) if options.antialias else None
    return ImageReader(model.input_shape.c, min_side, options.pixel_range, options.blend_alpha)


def prepare(model: Model, image: Input) -> Prepared:
    return image if isinstance(image, Prepared) else Prepared(*reader_of(model).read_lazily(image))


def preprocess(model: Model, image: Input, out: np.ndarray) -> ImageSize:
    """Write an image into `out`, one row of the network's input. Return the image's size after EXIF rotation."""
    pixels, size = prepare(model, image)
    resize_to_input(pixels, out, model.resize_mode, size, model.letter_box_style)
    return size
