"""The functions of pjreddie's `darknet.py`, and of AlexeyAB's until 2020. Scores are from 0 to 1, best first."""

import ctypes
import os
import random
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from darknetpy.darknet import api
from darknetpy.darknet.api import IMAGE, Found, Metadata, PathName
from darknetpy.inference.load import Net

GREY = 128


def detect(
    net: Net,
    meta: Metadata,
    image: PathName | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Found]:
    """Return (label, score, box) for each object in an image file."""
    loaded = api.load_image(image) if isinstance(image, str | bytes | os.PathLike) else image
    return api.detect_image(net, meta, loaded, thresh, hier_thresh, nms)


def classify(net: Net, meta: Metadata | Sequence[str], im: IMAGE) -> list[tuple[Any, float]]:
    """Return (label, score) for every class."""
    return sorted(zip(api.names_for(net, meta), api.predict_image(net, im), strict=False), key=lambda pair: -pair[1])


def performDetect(
    imagePath: PathName = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: PathName = "./cfg/yolov4.cfg",
    weightPath: PathName = "yolov4.weights",
    metaPath: PathName = "./cfg/coco.data",
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> list[Found] | dict[str, Any] | None:
    """Return the detections, with text labels. `showImage` adds a drawing and a caption, but opens no window."""
    net, meta = _loaded(*map(os.path.abspath, map(os.fsdecode, (configPath, weightPath, metaPath))))
    if initOnly:
        return None
    image = api.load_image(imagePath)
    found = [(label.decode(), score, box) for label, score, box in detect(net, meta, image, thresh)]
    if not showImage:
        return found
    drawn = api.draw_boxes(found, image.pixels.copy(), api.class_colors(label for label, _, _ in found))
    caption = "\n<br/>".join(f"{label}: {round(100 * score, 0)}%" for label, score, _ in found)
    return {"detections": found, "image": drawn, "caption": caption}


@lru_cache(maxsize=1)
def _loaded(cfg: str, weights: str, data: str) -> tuple[Net, Metadata]:
    return api.load_net(cfg, weights), api.load_meta(data)


def array_to_image(arr: np.ndarray) -> tuple[IMAGE, np.ndarray]:
    """Take HWC pixels from 0 to 255. The original also returns the floats, which its image points into."""
    floats = np.atleast_3d(arr).transpose(2, 0, 1).astype(np.float32, order="C") / 255
    c, h, w = floats.shape
    return IMAGE(w, h, c, floats.ctypes.data_as(ctypes.POINTER(ctypes.c_float))), floats.ravel()


def rgbgr_image(im: IMAGE) -> None:
    im.pixels = im.pixels[..., ::-1].copy()


def letterbox_image(im: IMAGE, w: int, h: int) -> IMAGE:
    """Fit the image into the middle of a grey one."""
    width, height = max(min(w, im.w * h // im.h), 1), max(min(h, im.h * w // im.w), 1)
    left, top, boxed = (w - width) // 2, (h - height) // 2, np.full((h, w, im.c), GREY, np.uint8)
    for channel in range(im.c):
        plane = Image.fromarray(im.pixels[..., channel]).resize((width, height), Image.Resampling.BILINEAR)
        boxed[top : top + height, left : left + width, channel] = np.asarray(plane)
    return IMAGE(w, h, im.c, boxed)


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    return (ctype * len(values))(*values)


def sample(probs: Sequence[float]) -> int:
    """Draw an index, with these weights."""
    return random.choices(range(len(probs)), probs)[0]
