"""Draws boxes and captions on images, and the contact sheet of labelled images that `check` saves."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import read_for_display
from darknetpy.data.output_tag import OUTPUT_TAG
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.graph.graph import ceil_div

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rgb = tuple[int, int, int]

JPEG_QUALITY = 92
MAX_CAPTION_LENGTH = 60
_GOLDEN_ANGLE = 0.381966  # in turns; it gives consecutive class ids very different hues
COLUMNS, MAX_IMAGES = 4, 16
CELL, GAP = 400, 4
SHEET_BACKGROUND = (40, 40, 40)


def draw_boxes(pixels: np.ndarray, boxes: Sequence[tuple[int, str, Sequence[float]]]) -> Image.Image:
    """Draw rows of (class id, caption, (left, top, width, height)) on a copy of uint8 HWC pixels, the last on top."""
    canvas = _Canvas(pixels)
    for class_id, _, box in boxes:
        canvas.outline(box, _colour(class_id))
    for class_id, caption, box in boxes:
        canvas.caption(caption, box[0], box[1] - canvas.line_height, _colour(class_id))
    return canvas.image


def draw_captions(image: np.ndarray, lines: Sequence[str]) -> Image.Image:
    """Draw lines of text in the top left corner of a copy of the image."""
    canvas = _Canvas(image)
    for index, line in enumerate(lines):
        canvas.caption(line[:MAX_CAPTION_LENGTH], 0, index * canvas.line_height, (255, 255, 255))
    return canvas.image


def save_image(image: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        image.save(file, "JPEG", quality=JPEG_QUALITY, comment=OUTPUT_TAG)


def save_chart(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", metadata={"Comment": OUTPUT_TAG})


def _colour(class_id: int) -> Rgb:
    """Return the class's colour, which is always light enough for black text."""
    red, green, blue = (
        round(255 * part) for part in colorsys.hsv_to_rgb((0.15 + class_id * _GOLDEN_ANGLE) % 1, 0.6, 1)
    )
    return red, green, blue


class _Canvas:
    def __init__(self, pixels: np.ndarray) -> None:
        self.image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        font_size = max(min(self.image.size) // 32, 10)
        self.line_height = font_size * 4 // 3
        self._thickness = font_size // 5
        self._font = ImageFont.load_default(font_size)
        self._draw = ImageDraw.Draw(self.image)

    def outline(self, box: Sequence[float], colour: Rgb) -> None:
        left, top, width, height = box
        last = (self.image.width - 1, self.image.height - 1) * 2
        corners = np.nan_to_num([left, top, left + width, top + height]).clip(0, last)
        self._draw.rectangle(corners.tolist(), outline=colour, width=self._thickness)

    def caption(self, text: str, left: float, top: float, colour: Rgb) -> None:
        """Draw text on a filled rectangle, shifted if necessary to stay inside the image."""
        text = "".join(letter if letter.isprintable() else " " for letter in text)
        width = self._draw.textlength(text, self._font) + 2 * self._thickness
        left = max(0, min(self.image.width - width, left))
        top = max(0, min(self.image.height - self.line_height, top))
        self._draw.rectangle((left, top, left + width, top + self.line_height), fill=colour)
        self._draw.text((left + self._thickness, top + self.line_height / 2), text, "black", self._font, anchor="lm")


def label_sheet(samples: Sequence[Sample], names: Sequence[str]) -> Image.Image | None:
    """Return a grid of images with their labels drawn, or None if no image can be read."""
    images = []
    for sample in _one_per_class_first(samples):
        with suppress(DarknetError):  # `check` has already reported it
            images.append(_draw_labels(sample, names))
        if len(images) == MAX_IMAGES:
            break
    if not images:
        return None
    width, height = (max(image.size[axis] for image in images) + GAP for axis in (0, 1))
    rows = ceil_div(len(images), COLUMNS)
    sheet = Image.new("RGB", (min(len(images), COLUMNS) * width + GAP, rows * height + GAP), SHEET_BACKGROUND)
    for index, image in enumerate(images):
        sheet.paste(image, (GAP + index % COLUMNS * width, GAP + index // COLUMNS * height))
    return sheet


def _one_per_class_first(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle the samples, and move one of each class to the front."""
    shuffled, first = Random(0).sample(samples, len(samples)), dict[object, Sample]()
    for sample in shuffled:
        for class_id in sample.boxes[:, 0].tolist() if sample.label is None else [sample.label]:
            first.setdefault(class_id, sample)
    return list(dict.fromkeys([*first.values(), *shuffled]))


def _draw_labels(sample: Sample, names: Sequence[str]) -> Image.Image:
    image = Image.fromarray(read_for_display(sample.source, CELL))
    scale = CELL / max(image.size)
    pixels = np.asarray(image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1))))
    if sample.label is not None:
        return draw_captions(pixels, [names[sample.label], sample.image.name])
    canvas, boxes = _Canvas(pixels), np.concatenate([sample.boxes, sample.crowds])
    sides = boxes[:, 3:] * canvas.image.size
    corners = np.hstack([boxes[:, 1:3] * canvas.image.size - sides / 2, sides]).tolist()
    for class_id, box in zip(boxes[:, 0].astype(int).tolist(), corners, strict=True):
        canvas.outline(box, _colour(class_id))
        canvas.caption(names[class_id][:MAX_CAPTION_LENGTH], box[0], box[1] - canvas.line_height, _colour(class_id))
    canvas.caption(sample.image.name[:MAX_CAPTION_LENGTH], 0, canvas.image.height, (255, 255, 255))
    return canvas.image
