"""Draws a model's predictions on an image."""

from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

from PIL import Image
from PIL.ImageFile import ImageFile

from darknetpy.data.drawing import Box, draw_boxes, draw_captions, draw_outline
from darknetpy.data.images import ImageSource, picture_for_display
from darknetpy.inference.predict import Detection, Prediction

if TYPE_CHECKING:
    from darknetpy.inference.counting import Counts

MAX_COUNT_LINES, MAX_NAME_LENGTH = 16, 20  # More would cover the frame, or push the counts out of the caption.


def draw(image: ImageSource, detections: Iterable[Prediction], counts: Iterable["Counts"] = ()) -> Image.Image:
    """Return an RGB copy of the image with the results of `detect` or `classify` on it. An array must be RGB.

    `counts` are a result's, and add its lines and zones.
    """
    picture, found = picture_for_display(image), list(detections)
    picture = picture.copy() if picture is image or isinstance(picture, ImageFile) else picture
    picture.info = {}  # The source's colour profile may be for another mode.
    if boxes := sorted((item for item in found if isinstance(item, Detection)), key=lambda item: item.score):
        draw_boxes(picture, [_box(each) for each in boxes])
    lines = [] if boxes else [f"{item.name} {item.score:.0%}" for item in found]
    for place in counts:
        draw_outline(picture, place.points, place.title)
        for name, rows in groupby(place.rows, lambda row: row.name):
            numbers = ", ".join(f"{row.count} {row.direction}" for row in rows)
            lines += [f"{place.title}: {name[:MAX_NAME_LENGTH]} {numbers}"] * (len(lines) < MAX_COUNT_LINES)
    return draw_captions(picture, lines)


def _box(found: Detection) -> Box:
    tag = f"#{found.track_id}" if found.track_id else ""
    return Box(found.class_id, found.name, found.box, f" {found.score:.0%}", tag)
