"""Draws a model's predictions on an image."""

from collections.abc import Iterable

from PIL import Image

from darknetpy.data.drawing import Box, draw_boxes, draw_captions
from darknetpy.data.images import ImageSource, read_for_display
from darknetpy.inference.predict import Detection, Prediction


def draw(image: ImageSource, detections: Iterable[Prediction]) -> Image.Image:
    """Return an RGB copy of the image with the results of `detect` or `classify` on it. An array must be RGB."""
    pixels, found = read_for_display(image), list(detections)
    if boxes := sorted((item for item in found if isinstance(item, Detection)), key=lambda item: item.score):
        return draw_boxes(pixels, [Box(each.class_id, each.name, each.box, f" {each.score:.0%}") for each in boxes])
    return draw_captions(pixels, [f"{item.name} {item.score:.0%}" for item in found])
