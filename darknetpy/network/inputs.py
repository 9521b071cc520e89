"""Turning an image into a net's input, in the way that the model's cfg asks for."""

from typing import TYPE_CHECKING

import numpy as np

from darknetpy.data.images import ImageReader, ImageSize, ImageSource
from darknetpy.data.transforms.resize import Fit, fit_image
from darknetpy.layers.base import Dialect
from darknetpy.layers.heads import yolo_v1
from darknetpy.network.model import Model

if TYPE_CHECKING:
    pass


# Jitter and `random` enlarge images, so `antialias` leaves a large one at this multiple of the input's size.
DETAIL = 1.5


def fit_of(model: Model) -> Fit:
    """How the model's fork turns a picture into an input."""
    pjreddie = model.options.dialect is Dialect.PJREDDIE
    if not model.is_detector:
        return Fit.LETTERBOX if pjreddie and model.options.letter_box else Fit.CROP
    is_first_version = any(isinstance(head, yolo_v1.Detection) for head in model.detector_heads.values())
    return Fit.LETTERBOX if model.options.letter_box and not (pjreddie and is_first_version) else Fit.STRETCH


def smooth_side(model: Model) -> int:
    """The short side below which `antialias` does not shrink an image."""
    _, height, width = model.input_shape
    return max(int(DETAIL * max(height, width)), 0 if model.is_detector else model.options.max_crop)


def reader_of(model: Model) -> ImageReader:
    options = model.options
    min_side = smooth_side(model) if options.antialias else None
    return ImageReader(model.input_shape.c, min_side, options.pixel_range, options.blend_alpha)


def preprocess(model: Model, image: ImageSource, out: np.ndarray) -> ImageSize:
    """Fill `out`, one row of the net's input, from an image. Returns the upright image's size."""
    pixels, size = reader_of(model).read(image)
    fit_image(pixels, out, fit_of(model), size)
    return size
