"""Boxes and captions on a picture."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darknetpy.data.output_tag import OUTPUT_TAG
from darknetpy.formats.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure
from contextlib import suppress
from random import Random

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import read_for_display
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import ceil_div

Rgb = tuple[int, int, int]

JPEG_QUALITY = 92
CAPTION_LENGTH = 60
_GOLDEN_TURN = 0.381966  # classes with near ids get far hues
COLUMNS, MAX_PICTURES = 4, 16
CELL, GAP = 400, 4
PAPER = (40, 40, 40)


class Detected(Protocol):
    @property
    def class_id(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def score(self) -> float: ...
    @property
    def box(self) -> Sequence[float]: ...


def draw_detections(image: np.ndarray, detections: Sequence[Detected]) -> Image.Image:
    """A copy of the uint8 HWC image with each box, (left, top, width, height) in pixels, and its class and score."""
    canvas = _Canvas(image)
    worst_first = sorted(detections, key=lambda detection: detection.score)
    for detection in worst_first:
        canvas.outline(detection.box, _colour(detection.class_id))
    for detection in worst_first:
        text = f"{detection.name[:CAPTION_LENGTH]} {detection.score:.0%}"
        canvas.caption(text, detection.box[0], detection.box[1] - canvas.line_height, _colour(detection.class_id))
    return canvas.picture


def draw_captions(image: np.ndarray, lines: Sequence[str]) -> Image.Image:
    """A copy of the image with the lines in its top left corner."""
    canvas = _Canvas(image)
    for index, line in enumerate(lines):
        canvas.caption(line[:CAPTION_LENGTH], 0, index * canvas.line_height, (255, 255, 255))
    return canvas.picture


def draw_labels(image: np.ndarray, boxes: np.ndarray, names: Sequence[str], title: str) -> Image.Image:
    """A copy of the image with its rows of (class, x, y, w, h), and `title` at the bottom."""
    canvas = _Canvas(image)
    sides = boxes[:, 3:] * canvas.picture.size
    corners = np.hstack([boxes[:, 1:3] * canvas.picture.size - sides / 2, sides]).tolist()
    for class_id, box in zip(boxes[:, 0].astype(int).tolist(), corners, strict=True):
        canvas.outline(box, _colour(class_id))
        canvas.caption(names[class_id][:CAPTION_LENGTH], box[0], box[1] - canvas.line_height, _colour(class_id))
    canvas.caption(title[:CAPTION_LENGTH], 0, canvas.picture.height, (255, 255, 255))
    return canvas.picture


def save_image(picture: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        picture.save(file, "JPEG", quality=JPEG_QUALITY, comment=OUTPUT_TAG)


def save_chart(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", metadata={"Comment": OUTPUT_TAG})


def _colour(class_id: int) -> Rgb:
    """Always light, so that black text can be read on it."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.15 + class_id * _GOLDEN_TURN) % 1, 0.6, 1))
    return red, green, blue


class _Canvas:
    def __init__(self, image: np.ndarray) -> None:
        self.picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).convert("RGB")
        font_size = max(min(self.picture.size) // 32, 10)
        self.line_height = font_size * 4 // 3
        self._thickness = font_size // 5
        self._font = ImageFont.load_default(font_size)
        self._draw = ImageDraw.Draw(self.picture)

    def outline(self, box: Sequence[float], colour: Rgb) -> None:
        left, top, width, height = box
        last = (self.picture.width - 1, self.picture.height - 1) * 2
        corners = np.nan_to_num([left, top, left + width, top + height]).clip(0, last)
        self._draw.rectangle(corners.tolist(), outline=colour, width=self._thickness)

    def caption(self, text: str, left: float, top: float, colour: Rgb) -> None:
        """Moved into the picture if it would stick out."""
        text = "".join(letter if letter.isprintable() else " " for letter in text)
        width = self._draw.textlength(text, self._font) + 2 * self._thickness
        left = max(0, min(self.picture.width - width, left))
        top = max(0, min(self.picture.height - self.line_height, top))
        self._draw.rectangle((left, top, left + width, top + self.line_height), fill=colour)
        self._draw.text((left + self._thickness, top + self.line_height / 2), text, "black", self._font, anchor="lm")


def label_sheet(samples: Sequence[Sample], names: Sequence[str]) -> Image.Image | None:
    """None if no picture can be read."""
    pictures = []
    for sample in _varied(samples):
        with suppress(DarknetError):  # the check reports it
            pictures.append(_labelled(sample, names))
        if len(pictures) == MAX_PICTURES:
            break
    if not pictures:
        return None
    width, height = (max(picture.size[axis] for picture in pictures) + GAP for axis in (0, 1))
    rows = ceil_div(len(pictures), COLUMNS)
    sheet = Image.new("RGB", (min(len(pictures), COLUMNS) * width + GAP, rows * height + GAP), PAPER)
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (GAP + index % COLUMNS * width, GAP + index // COLUMNS * height))
    return sheet


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffled, with a picture of each class first."""
    shuffled, first = Random(0).sample(samples, len(samples)), dict[object, Sample]()
    for sample in shuffled:
        for class_id in sample.boxes[:, 0].tolist() if sample.label is None else [sample.label]:
            first.setdefault(class_id, sample)
    return list(dict.fromkeys([*first.values(), *shuffled]))


def _labelled(sample: Sample, names: Sequence[str]) -> Image.Image:
    picture = Image.fromarray(read_for_display(sample.source, CELL))
    scale = CELL / max(picture.size)
    pixels = np.asarray(picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))))
    if sample.label is not None:
        return draw_captions(pixels, [names[sample.label], sample.image.name])
    return draw_labels(pixels, np.concatenate([sample.boxes, sample.crowds]), names, sample.image.name)
