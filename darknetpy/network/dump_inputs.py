"""Reading a dump's input, and the labels or the gradient that start its backward pass."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.images import IMAGE_SUFFIXES, ImageSize
from darknetpy.data.transforms.resize import boxes_to_image
from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.dump import FLOAT, INPUT, check_whole, count_values, read_manifest
from darknetpy.formats.labels.darknet import read_labels
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.net import ResizeMode
from darknetpy.network.inputs import preprocess
from darknetpy.network.model import Model


def read_input(model: Model, path: Path) -> tuple[np.ndarray, ImageSize | None]:
    """Read a batch from an image, a raw float32 file or a dump folder. For an image, also return its size."""
    shape = model.input_shape
    if path.is_dir():
        entry = read_manifest(path).get(INPUT)
        if entry is None or entry.shape[1:] != shape:
            found = f"an input of shape {entry.shape}" if entry else f"no {INPUT}"
            raise DarknetError(f"this dump has {found}, and the net takes {shape}; give another input", path)
        check_whole(path, entry)
        path = path / INPUT
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        x = np.empty((1, *shape), np.float32)
        return x, preprocess(model, path, x[0])
    count = count_values(path)
    if count % shape.size:
        raise DarknetError(
            f"{count:,} float32 values are not a whole number of {shape} inputs, which have {shape.size:,} each;"
            " give raw NCHW values of that size, or an image with its usual suffix",
            path,
        )
    model.trace(count // shape.size)  # refuses a batch that is too large, before it is read
    return np.fromfile(path, FLOAT).reshape(-1, *shape), None


def read_gradient(model: Model, path: Path, images: int) -> np.ndarray:
    """Read the gradient of the loss with respect to the last layer's output."""
    shape = model.shapes[-1]
    if (count := count_values(path)) != images * shape.size:
        raise DarknetError(
            f"it holds {count:,} values, and the last layer gives {images} x {shape} ="
            f" {images * shape.size:,}; give one float32 for each",
            path,
        )
    return np.fromfile(path, FLOAT).reshape(images, *shape)


def read_targets(model: Model, labels: Sequence[str], images: int, image_size: ImageSize | None) -> Targets:
    """Read one label per image: a file of boxes for a detector, or otherwise a class number."""
    model.check_trainable()
    if len(labels) != images:
        raise DarknetError(f"the input is a batch of {images}, not {len(labels)}; give --label once for each image")
    if model.is_detector:
        return [_boxes(model, Path(label), image_size) for label in labels]
    classes = max(model.classes, 2)  # a single output learns 0 or 1
    for label in labels:
        if not (label.isdecimal() and len(label) < 20 and int(label) < classes):
            raise DarknetError(f"--label {quote(label)} is not a class of this net; give a number in 0..{classes - 1}")
    return [int(label) for label in labels]


def _boxes(model: Model, path: Path, image_size: ImageSize | None) -> np.ndarray:
    diagnostics = Diagnostics()
    boxes = read_labels(path, diagnostics)
    for box in boxes:
        if int(box.category) >= model.classes:
            diagnostics.reject(f"the net has no such class; use 0..{model.classes - 1}", Location(path, box.line))
        elif not (0 <= box.x <= 1 and 0 <= box.y <= 1):
            diagnostics.reject("the centre is outside the image; use fractions from 0 to 1", Location(path, box.line))
    diagnostics.report()
    rows = np.array([box[:5] for box in boxes], np.float32).reshape(-1, 5)
    if image_size and model.resize_mode is ResizeMode.LETTERBOX:
        _, height, width = model.input_shape
        whole = np.array([[0.5, 0.5, 1, 1]])
        centre, scale = np.hsplit(
            boxes_to_image(whole, image_size, (width, height), ResizeMode.LETTERBOX, model.letter_box_style), 2
        )
        rows[:, 1:3] = (rows[:, 1:3] - centre) / scale + 0.5
        rows[:, 3:] /= scale
    return rows
