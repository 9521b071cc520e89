"""The functions of AlexeyAB's `darknet.py`, with its names, arguments and return values."""

import ctypes
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from darknetpy.darknet.models import check_hier, names_in, open_net
from darknetpy.data.images import read_image
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError
from darknetpy.inference.load import Net
from darknetpy.inference.nms import non_max_suppression
from darknetpy.inference.predict import apply_nms, find_candidates, threshold_of

PathName = str | bytes | os.PathLike[str]
Box = tuple[float, float, float, float]  # centre x, centre y, width and height, in pixels
Found = tuple[Any, Any, Box]  # label, confidence and box
Colour = tuple[int, int, int]

FONT_SIZE = 14


@dataclass
class IMAGE:
    w: int
    h: int
    c: int
    pixels: np.ndarray  # uint8 HWC


class Metadata(NamedTuple):
    classes: int
    names: list[bytes]


def _path(name: PathName) -> Path:
    return Path(os.fsdecode(name))


def load_network(
    config_file: PathName, data_file: PathName, weights: PathName, batch_size: int = 1
) -> tuple[Net, list[str], dict[str, Colour]]:
    """Return the network, its class names and a colour for each class."""
    net = open_net(_path(config_file), _path(weights), names_in(_path(data_file)))
    return net, list(net.names), class_colors(net.names)


def load_net_custom(config_file: PathName, weights: PathName, clear: int = 0, batch_size: int = 1) -> Net:
    return open_net(_path(config_file), _path(weights), None)


load_net = load_net_custom


def load_meta(data_file: PathName) -> Metadata:
    names = [name.encode() for name in names_in(_path(data_file))]
    return Metadata(len(names), names)


def network_width(net: Net) -> int:
    return net.model.input_shape.w


def network_height(net: Net) -> int:
    return net.model.input_shape.h


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, np.zeros((h, w, c), np.uint8))


def copy_image_from_bytes(image: IMAGE, data: bytes | ctypes.c_char_p) -> None:
    """Fill the image from RGB pixels, row by row. Scripts pass them as bytes, or as a pointer to an array's memory."""
    size = image.pixels.size
    values = np.frombuffer(ctypes.string_at(data, size) if isinstance(data, ctypes.c_char_p) else data, np.uint8)
    if len(values) != size:
        shape = f"{image.w}x{image.h} with {image.c} channel(s)"
        raise DarknetError(f"an image of {shape} takes {size} bytes, not {len(values)}; resize the uint8 array to that")
    image.pixels = values.reshape(image.pixels.shape).copy()


def load_image(filename: PathName, w: int = 0, h: int = 0) -> IMAGE:
    """Read an image as RGB, and stretch it to w x h unless either is 0."""
    pixels = read_image(_path(filename))
    if w and h:
        pixels = np.asarray(Image.fromarray(pixels).resize((w, h), Image.Resampling.BILINEAR))
    return IMAGE(pixels.shape[1], pixels.shape[0], 3, pixels)


def free_image(image: IMAGE) -> None:
    """Do nothing, since Python frees an image that is no longer used."""


def free_network_ptr(net: Net) -> None:
    """Do nothing, since Python frees a network that is no longer used."""


def detect_image(
    network: Net,
    class_names: Sequence[str] | Metadata,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Found]:
    """Return (label, confidence, box) for each object, least confident first. The confidence is a percentage, as text.

    Given `load_meta`'s result for the names, it answers as `darknet.py` did until 2020: the label is bytes, the
    confidence is a float from 0 to 1, and the most confident comes first.
    """
    names, model = class_names.names if isinstance(class_names, Metadata) else class_names, network.model
    if len(names) < model.classes:
        raise DarknetError(f"{len(names)} names for {model.classes} classes; give one for each class", model.cfg.path)
    if not isinstance(image, IMAGE):
        raise DarknetError(f"the image is a {type(image).__name__}; make it with load_image or make_image")
    check_hier(model, hier_thresh)
    ((found, size),) = find_candidates(network, [image.pixels], threshold_of(network, thresh))
    # The original's commands follow the head's nms_kind, but this function does not.
    is_own = model.options.agnostic_nms
    found = apply_nms(model, found, nms) if is_own else non_max_suppression(found, nms or np.inf, None)
    labels, boxes = [names[i] for i in found.class_id], map(tuple, (found.box * np.tile(size, 2)).tolist())
    rows: list[Any] = list(zip(labels, found.score.tolist(), boxes, strict=True))
    if isinstance(class_names, Metadata):
        return rows
    return [(str(label), str(round(100 * score, 2)), box) for label, score, box in reversed(rows)]


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """Return a box's left, top, right and bottom, as whole pixels."""
    x, y, half_width, half_height = bbox[0], bbox[1], bbox[2] / 2, bbox[3] / 2
    return round(x - half_width), round(y - half_height), round(x + half_width), round(y + half_height)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """Give each class a colour. They come from the `random` module, which scripts seed to keep their colours."""
    return {name: (random.randrange(256), random.randrange(256), random.randrange(256)) for name in names}


def print_detections(detections: Iterable[Found], coordinates: bool = False) -> None:
    """As in the original, `left_x` and `top_y` here are the box's centre."""
    place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})" if coordinates else ""
    lines = [f"{printable(str(label))}: {confidence}%{place.format(*box)}" for label, confidence, box in detections]
    print("", "Objects:", *lines, sep="\n")


def draw_boxes(detections: Iterable[Found], image: np.ndarray, colors: Mapping[str, Colour]) -> np.ndarray:
    """Draw on the uint8 array itself, and return it."""
    mask = Image.new("1", image.shape[1::-1])
    pen, channels = ImageDraw.Draw(mask), np.atleast_3d(image)[..., :3]
    for label, confidence, box in detections:
        corners, caption = bbox2points(box), f"{printable(str(label))} [{float(confidence):.2f}]"
        pen.rectangle(corners, outline=1)
        pen.text((corners[0], max(corners[1] - FONT_SIZE - 3, 0)), caption, 1, font_size=FONT_SIZE)
        if drawn := mask.getbbox():
            left, top, right, bottom = drawn
            channels[top:bottom, left:right][np.asarray(mask.crop(drawn))] = colors[label][: channels.shape[2]]
            mask.paste(0, drawn)
    return image
