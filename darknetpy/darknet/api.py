"""The functions of AlexeyAB's and hank-ai's `darknet.py`, with their names, arguments and return values."""

import ctypes
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from darknetpy import __version__
from darknetpy.darknet.devices import device_for
from darknetpy.darknet.models import DarknetNet, check_hier, names_in, open_net
from darknetpy.data.images import read_image
from darknetpy.diagnostics import printable
from darknetpy.errors import DarknetError
from darknetpy.inference.load import Net
from darknetpy.inference.nms import non_max_suppression
from darknetpy.inference.predict import apply_nms, class_scores, find_candidates, threshold_of

PathName = str | bytes | os.PathLike[str]
Box = tuple[float, float, float, float]  # centre x, centre y, width and height, in pixels
Found = tuple[Any, Any, Box]  # label, confidence and box
Colour = tuple[int, int, int]

FONT_SIZE = 14


_gpu: int | None = None  # as chosen by set_gpu


class IMAGE:
    """`data` is an array of uint8 pixels in HWC order or, as in the original, C floats from 0 to 1 in CHW order."""

    def __init__(self, w: int, h: int, c: int, data: Any) -> None:
        if not isinstance(data, np.ndarray):
            planes = np.ctypeslib.as_array(data, (c * h * w,))
            if planes.size != c * h * w:
                raise DarknetError(f"{planes.size} values do not make a {w}x{h}x{c} image; check its size")
            data = np.rint(planes.reshape(c, h, w).transpose(1, 2, 0).clip(0, 1) * 255).astype(np.uint8, order="C")
        self.w, self.h, self.c, self.pixels = w, h, c, data


class Metadata(NamedTuple):
    classes: int
    names: list[bytes]


def _path(name: PathName) -> Path:
    return Path(os.fsdecode(name))


def set_gpu(index: int) -> None:
    """Choose the GPU for the networks that are loaded from now on. A negative index is the CPU."""
    global _gpu
    _gpu = index


def init_cpu() -> None:
    set_gpu(-1)


@cache
def _device(index: int | None) -> str:
    """The cache gives a script that loads several networks one note."""
    return device_for(index, "before loading, call darknet.set_gpu(0) to use it, or set_gpu(-1) to stay on the CPU")


def load_network(
    config_file: PathName, data_file: PathName, weights: PathName, batch_size: int = 1
) -> tuple[Net, list[str], dict[str, Colour]]:
    """Return the network, its class names and a colour for each class."""
    net = open_net(_path(config_file), _path(weights), names_in(_path(data_file)), _device(_gpu))
    return net, list(net.names), class_colors(net.names)


def load_net_custom(config_file: PathName, weights: PathName, clear: int = 0, batch_size: int = 1) -> Net:
    return open_net(_path(config_file), _path(weights), None, _device(_gpu))


load_net = load_net_custom


def load_meta(data_file: PathName) -> Metadata:
    names = [name.encode() for name in names_in(_path(data_file))]
    return Metadata(len(names), names)


def network_width(net: Net) -> int:
    return net.model.input_shape.w


def network_height(net: Net) -> int:
    return net.model.input_shape.h


def network_dimensions(net: Net) -> tuple[int, int, int]:
    return network_width(net), network_height(net), net.model.input_shape.c


def add_skipped_class(net: DarknetNet, class_id: int) -> None:
    net.skipped |= {class_id}


def del_skipped_class(net: DarknetNet, class_id: int) -> None:
    net.skipped -= {class_id}


def clear_skipped_classes(net: DarknetNet) -> None:
    net.skipped = frozenset()


def version_string() -> bytes:
    return __version__.encode()


version_short = version_string


def show_version_info() -> None:
    print(f"darknetpy {__version__}")


def set_verbose(is_verbose: bool) -> None:
    """Do nothing, since notes go to the `darknetpy` logger."""


def set_output_stream(filename: PathName) -> None:
    """Do nothing, since notes go to the `darknetpy` logger."""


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


def _pixels(image: IMAGE) -> np.ndarray:
    if not isinstance(image, IMAGE):
        raise DarknetError(f"the image is a {type(image).__name__}; make it with load_image or make_image")
    return image.pixels


def names_for(net: Net, class_names: Sequence[str] | Metadata) -> Sequence[str] | Sequence[bytes]:
    names, model = class_names.names if isinstance(class_names, Metadata) else class_names, net.model
    if len(names) < model.classes:
        raise DarknetError(f"{len(names)} names for {model.classes} classes; give one for each class", model.cfg.path)
    return names


def predict_image(network: Net, image: IMAGE) -> list[float]:
    """Return a classifier's score for each class."""
    ((scores,),) = class_scores(network, [_pixels(image)])
    return list(scores.tolist())


def detect_image(
    network: Net,
    class_names: Sequence[str] | Metadata,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Found]:
    """Return (label, confidence, box) for each object, least confident first. The confidence is a percentage, as text.

    Given `load_meta`'s result for the names, it answers as `darknet.py` did until 2020: the label is bytes, the
    confidence is a float from 0 to 1, and the most confident comes first.
    """
    names, model = names_for(network, class_names), network.model
    check_hier(model, hier_thresh)
    ((found, size),) = find_candidates(network, [_pixels(image)], threshold_of(network, thresh))
    # The original's commands follow the head's nms_kind, but this function does not.
    is_own = model.options.agnostic_nms
    found = apply_nms(model, found, nms) if is_own else non_max_suppression(found, nms or np.inf, None)
    found = found.take(~np.isin(found.class_id, list(getattr(network, "skipped", ()))))
    labels, boxes = [names[i] for i in found.class_id], map(tuple, (found.box * np.tile(size, 2)).tolist())
    rows: list[Any] = list(zip(labels, found.score.tolist(), boxes, strict=True))
    if isinstance(class_names, Metadata):
        return rows
    return decode_detection(reversed(rows))


def decode_detection(detections: Iterable[Found]) -> list[Found]:
    return [(str(label), str(round(100 * score, 2)), box) for label, score, box in detections]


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
