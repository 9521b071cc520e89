"""Draws boxes and captions on images, and the contact sheet of labelled images that `check` saves."""

import colorsys
import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import picture_for_display
from darknetpy.data.output_tag import OUTPUT_TAG
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import Place, atomic_write
from darknetpy.graph.graph import ceil_div

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rgb = tuple[int, int, int]

JPEG_QUALITY = 92
MIN_CAPTION_LENGTH, MAX_CAPTION_LENGTH = 4, 60
MIN_FONT_SIZE = 10
CAPTION_OVERHANG = 1.3  # A caption may be this many times as wide as its box.
WHITE = (255, 255, 255)
_GOLDEN_ANGLE = 0.381966  # in turns; it gives consecutive class ids very different hues
COLUMNS, MAX_IMAGES = 4, 16
CELL, GAP = 400, 4
SHEET_BACKGROUND = (40, 40, 40)


class Box(NamedTuple):
    class_id: int
    name: str
    box: Sequence[float]  # left, top, width and height
    detail: str = ""  # follows the name, if the box is wide enough
    tag: str = ""  # comes before the name, and is always written


def draw_boxes(image: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """Draw on an RGB image, the last box on top. A caption is sized to its box, and covers no outline."""
    canvas = _Canvas(image)
    for each in boxes:
        canvas.label(each)
    for each in boxes:
        canvas.outline(each.box, _colour(each.class_id))
    return canvas.image


def draw_captions(image: Image.Image, lines: Sequence[str]) -> Image.Image:
    """Draw lines of text in the top left corner of an RGB image."""
    canvas = _Canvas(image)
    for index, line in enumerate(lines):
        canvas.caption(line[:MAX_CAPTION_LENGTH], 0, index * _line_height(canvas.font_size), WHITE, canvas.font_size)
    return canvas.image


def draw_outline(image: Image.Image, points: Sequence[tuple[float, float]], title: str) -> None:
    """Draw a line or a polygon on an RGB image, with its title at the middle of its first edge."""
    canvas, draw = _Canvas(image), ImageDraw.Draw(image)
    for colour, width in (("black", canvas.font_size // 5 + 2), ("white", canvas.font_size // 5)):
        draw.line([*points, points[0]], colour, width, joint="curve")
    left, top = np.mean(points[:2], axis=0)
    canvas.caption(title, left, top, WHITE, canvas.font_size)


def jpeg_of(image: Image.Image, tag: str) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=JPEG_QUALITY, comment=tag)
    return content.getvalue()


def save_image(image: Image.Image, path: Path, tag: str = OUTPUT_TAG, place: Place | None = None) -> None:
    with atomic_write(path, place) as file:
        file.write(jpeg_of(image, tag))


def save_chart(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", metadata={"Comment": OUTPUT_TAG})


def _colour(class_id: int) -> Rgb:
    """Return the class's colour, which is always light enough for black text."""
    red, green, blue = (
        round(255 * part) for part in colorsys.hsv_to_rgb((0.15 + class_id * _GOLDEN_ANGLE) % 1, 0.6, 1)
    )
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _line_height(font_size: int) -> int:
    return font_size * 4 // 3


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


class _Canvas:
    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.font_size = max(min(self.image.size) // 32, MIN_FONT_SIZE)
        self._draw = ImageDraw.Draw(self.image)

    def _corners(self, box: Sequence[float]) -> list[float]:
        left, top, width, height = box
        last = (self.image.width - 1, self.image.height - 1) * 2
        return list(np.nan_to_num([left, top, left + width, top + height]).clip(0, last))

    def outline(self, box: Sequence[float], colour: Rgb) -> None:
        left, top, right, bottom = corners = self._corners(box)
        thickness = min(self.font_size // 5, max(int(min(right - left, bottom - top)) // 16, 1))
        self._draw.rectangle(corners, outline=colour, width=thickness)

    def label(self, box: Box) -> None:
        """Write the longest caption that is not much wider than the box. A tiny box has only its colour."""
        left, top, right, bottom = self._corners(box.box)
        name, room = _plain(box.name[:MAX_CAPTION_LENGTH]), CAPTION_OVERHANG * (right - left)
        texts = name + box.detail, name, name[:MIN_CAPTION_LENGTH]
        for text in (f"{box.tag} {texts[0]}", f"{box.tag} {name}", box.tag) if box.tag else texts:
            fitting = self.font_size * room / max(_font(self.font_size).getlength(text), 1)
            size = int(min(fitting, self.font_size, max((bottom - top) / 2, MIN_FONT_SIZE)))
            if size >= MIN_FONT_SIZE or text == box.tag:
                size = max(size, MIN_FONT_SIZE)
                self.caption(text, left, top - _line_height(size), _colour(box.class_id), size)
                return

    def caption(self, text: str, left: float, top: float, colour: Rgb, size: int) -> None:
        """Draw text on a filled rectangle, shifted if necessary to stay inside the image."""
        text, margin, height = _plain(text), size // 5, _line_height(size)
        width = _font(size).getlength(text) + 2 * margin
        left = max(0, min(self.image.width - width, left))
        top = max(0, min(self.image.height - height, top))
        self._draw.rectangle((left, top, left + width, top + height), fill=colour)
        self._draw.text((left + margin, top + height / 2), text, "black", _font(size), anchor="lm")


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
    image = picture_for_display(sample.source, CELL)
    scale = CELL / max(image.size)
    image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    if sample.label is not None:
        return draw_captions(image, [names[sample.label], sample.image.name])
    canvas, boxes = _Canvas(image), np.concatenate([sample.boxes, sample.crowds])
    sides = boxes[:, 3:] * canvas.image.size
    corners = np.hstack([boxes[:, 1:3] * canvas.image.size - sides / 2, sides]).tolist()
    for class_id, box in zip(boxes[:, 0].astype(int).tolist(), corners, strict=True):
        canvas.label(Box(class_id, names[class_id], box))
        canvas.outline(box, _colour(class_id))
    canvas.caption(sample.image.name[:MAX_CAPTION_LENGTH], 0, canvas.image.height, WHITE, canvas.font_size)
    return canvas.image
