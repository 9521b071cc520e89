"""Resizes an image to a net's input as Darknet does for inference, and maps boxes back to the image."""

import numpy as np
from PIL import Image

from darknetpy.data.transforms.pixels import pixels_of, rows_of
from darknetpy.data.transforms.warp import Affine, Region, warp
from darknetpy.layers.net import ResizeMode

Size = tuple[int, int]  # width, height

CANVAS, MODERN_CANVAS = 0.5, 114 / 255  # the grey of letterbox padding, in Darknet and in later YOLOs
FEW_VALUES = 4096  # up to this size, converting in NumPy takes less time than calling a kernel
_BYTE_SCALE = np.float32(1 / 255)


def resize_to_input(
    image: np.ndarray | Image.Image,
    out: np.ndarray,
    mode: ResizeMode,
    full_size: Size | None = None,
    style: str = "darknet",
) -> None:
    """Fill `out`, contiguous float32 CHW, from the uint8 HWC `image`.

    Darknet aligns the centres of the corner pixels. An image that was already shrunk from `full_size` has its outer
    edges aligned instead, as in training. So has any image in the other styles of letterbox, whose makers use OpenCV.
    """
    image_width, image_height = (image.shape[1], len(image)) if isinstance(image, np.ndarray) else image.size
    full_size = full_size or (image_width, image_height)
    _, height, width = out.shape
    if (image_height, image_width) == (height, width) and out.size <= FEW_VALUES:
        to_floats(pixels_of(image), out)
        return
    inner_width, inner_height = _inner_size(full_size, (width, height), mode, style)
    left, top = (0, 0) if style == "corner" else (int((width - inner_width) / 2), int((height - inner_height) / 2))
    if full_size == (image_width, image_height) and style == "darknet":
        x_step, y_step = (image_width - 1) / max(inner_width - 1, 1), (image_height - 1) / max(inner_height - 1, 1)
        x0 = y0 = 0.0
    else:
        x_step, y_step = image_width / inner_width, image_height / inner_height
        x0, y0 = (x_step - 1) / 2, (y_step - 1) / 2
    region = Region(0, 0, width, height)
    if mode is ResizeMode.LETTERBOX:
        out.fill(canvas_of(style))
        region = Region(left, top, left + inner_width, top + inner_height)
    rows = None
    if not isinstance(image, np.ndarray):  # Without antialiasing, few rows of a large photo are ever read.
        image, rows = rows_of(image, y0 + (np.arange(region.top, region.bottom) - top) * y_step)
    warp(image, out, Affine(x_step, 0, x0 - left * x_step, 0, y_step, y0 - top * y_step), region, rows=rows)


def canvas_of(style: str) -> float:
    return CANVAS if style == "darknet" else MODERN_CANVAS


def to_floats(pixels: np.ndarray, out: np.ndarray) -> None:
    """Convert uint8 HWC to float CHW in 0..1, for one image or a batch."""
    out[...] = pixels.swapaxes(-1, -3).swapaxes(-1, -2)
    out *= _BYTE_SCALE


def boxes_to_image(
    boxes: np.ndarray, image_size: Size, input_size: Size, mode: ResizeMode, style: str = "darknet"
) -> np.ndarray:
    """Convert (x, y, w, h) rows from fractions of the input to fractions of the image."""
    inner = _inner_size(image_size, input_size, mode, style)
    scale = np.divide(input_size, inner)
    if style == "darknet":
        return np.concatenate([(boxes[:, :2] - 0.5) * scale + 0.5, boxes[:, 2:4] * scale], axis=1)
    margin = np.subtract(input_size, inner) // 2 * (style == "centre")
    return np.concatenate([boxes[:, :2] * scale - margin / inner, boxes[:, 2:4] * scale], axis=1)


def padded_size(image_size: Size, input_size: Size, multiple: int) -> Size:
    """Return the smallest input that letterboxes the image as large as `input_size` does."""
    inner = _inner_size(image_size, input_size, ResizeMode.LETTERBOX, "centre")
    width, height = (side + (whole - side) % multiple for side, whole in zip(inner, input_size, strict=True))
    return width, height


def _inner_size(image_size: Size, input_size: Size, mode: ResizeMode, style: str) -> Size:
    """Return the size to which the whole image is scaled, before any padding or cropping."""
    (w, h), (width, height) = image_size, input_size
    if mode is ResizeMode.LETTERBOX and style == "centre":
        factor = min(width / w, height / h)
        return max(round(w * factor), 1), max(round(h * factor), 1)
    if mode is ResizeMode.LETTERBOX:
        return (width, max(h * width // w, 1)) if width * h < height * w else (max(w * height // h, 1), height)
    if mode is ResizeMode.CROP:
        return (width, h * width // w) if w < h else (w * width // h, width)
    return input_size
