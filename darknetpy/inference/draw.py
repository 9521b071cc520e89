"""Draws a model's predictions on an image."""

from collections.abc import Iterable

from PIL import Image
from PIL.ImageFile import ImageFile

from darknetpy.data.drawing import Box, draw_boxes, draw_captions
from darknetpy.data.images import ImageSource, picture_for_display
from darknetpy.inference.predict import Detection, Prediction


def draw(image: ImageSource, detections: Iterable[Prediction]) -> Image.Image:
    """Return an RGB copy of the image with the results of `detect` or `classify` on it. An array must be RGB."""
    picture, found = picture_for_display(image), list(detections)
    picture = picture.copy() if picture is image or isinstance(picture, ImageFile) else picture
    picture.info = {}  # The source's colour profile may be for another mode.
    if boxes := sorted((item for item in found if isinstance(item, Detection)), key=lambda item: item.score):
        return draw_boxes(picture, [Box(each.class_id, each.name, each.box, f" {each.score:.0%}") for each in boxes])
    return draw_captions(picture, [f"{item.name} {item.score:.0%}" for item in found])
