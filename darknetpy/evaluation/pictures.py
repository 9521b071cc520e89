"""Running a net over picture files, and saving copies with what it found drawn on them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.data.dataset import has_labels
from darknetpy.data.drawing import draw_captions, draw_detections
from darknetpy.data.images import read_image
from darknetpy.data.layouts import find_layout
from darknetpy.data.scan import find_images
from darknetpy.errors import DarknetError
from darknetpy.formats.files import replacing
from darknetpy.network.detect import Detection, Prediction
from darknetpy.network.network import Network

JPEG_QUALITY = 92
LONGEST_STEM = 200  # bytes; a file name may have 255


@dataclass(frozen=True)
class Result:
    image: Path
    width: int
    height: int
    found: Sequence[Prediction]  # a detector's are Detections

    def as_json(self) -> dict[str, Any]:
        detections = [item.as_json() for item in self.found]
        return {"image": str(self.image), "width": self.width, "height": self.height, "detections": detections}


def is_labelled(path: Path, net: Network) -> bool:
    """Whether this is a data set for the net, and not a picture or a folder of plain ones."""
    if has_labels(path):
        return True
    if net.model.is_detector or not path.is_dir():
        return False
    in_class_folders = any(image.parent != path for image in find_images(path))
    return in_class_folders or find_layout(path, classification=True).names_file is not None


def list_images(paths: Sequence[Path]) -> list[Path]:
    return [image for path in paths for image in (find_images(path) if path.is_dir() else [path])]


def predict(
    net: Network, images: Sequence[Path], out: Path | None, thresh: float, nms: float
) -> Iterator[Result | DarknetError]:
    """One item for each image; an unreadable one gives its error, and the rest go on."""
    channels = net.model.input_shape.c
    targets = _targets(images, out) if out else None
    for index, image in enumerate(images):
        try:
            pixels = read_image(image, channels)
        except DarknetError as error:
            yield error
            continue
        found = net.detect(pixels, thresh, nms) if net.model.is_detector else net.classify(pixels)
        if targets:
            _draw(pixels if channels == 3 else read_image(image), found, targets[index])
        yield Result(image, pixels.shape[1], pixels.shape[0], found)


def _draw(pixels: np.ndarray, found: Sequence[Prediction], target: Path) -> None:
    if boxes := [item for item in found if isinstance(item, Detection)]:
        picture = draw_detections(pixels, boxes)
    else:
        picture = draw_captions(pixels, [f"{item.name} {item.score:.0%}" for item in found])
    with replacing(target) as file:
        picture.save(file, "JPEG", quality=JPEG_QUALITY)


def _targets(images: Sequence[Path], out: Path) -> list[Path]:
    """A different name for each picture, and never that of an original."""
    folder = Path(os.path.realpath(out))
    originals = (path for image in images for path in (Path(os.path.realpath(image)), _beside(image)))
    taken = {path.name.casefold() for path in originals if path.parent == folder}
    ending = "-predicted" if taken else ""
    numbers: dict[str, Iterator[int]] = {}
    targets = []
    for image in images:
        stem = os.fsdecode(os.fsencode(image.stem)[:LONGEST_STEM]) + ending
        names = (f"{stem}.jpg" if n == 1 else f"{stem}-{n}.jpg" for n in numbers.setdefault(stem, count(1)))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        targets.append(out / name)
    return targets


def _beside(image: Path) -> Path:
    """Where the image's own entry lies, if it is a link."""
    return Path(os.path.realpath(image.parent), image.name)
