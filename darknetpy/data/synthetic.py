"""Generates a small detection dataset of shapes, so that a first run needs no download."""

import colorsys
import math
import shutil
from io import BytesIO
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from darknetpy.data.transforms.rng import make_rng
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import WriteError
from darknetpy.formats.names import write_names

Corners = tuple[int, int, int, int]
IMAGES = 720
SIDE = 192
VALIDATION_EVERY = 8
_QUALITY = 80
_SUPERSAMPLING = 4
_OBJECT_SIDES = (0.24, 0.5)
_GAP = 0.04
_TRIES = 30


def _regular_polygon(corners: int) -> np.ndarray:
    return np.exp(2j * math.pi * np.arange(corners) / corners)


# Outlines as complex numbers. Classes differ only in shape, so flips and hue changes keep the class.
_OUTLINES = {
    "ellipse": _regular_polygon(48),
    "triangle": _regular_polygon(3),
    "cross": np.outer(_regular_polygon(4), [1 - 0.25j, 1 + 0.25j, 0.25 + 0.25j]).ravel(),
}


def draw_samples(folder: Path, *, images: int = IMAGES, seed: int = 0) -> int:
    """Fill a new or empty folder with train/, valid/ and shapes.names, and return the number of images."""
    if folder.exists() and not (folder.is_dir() and all(file.name.startswith(".") for file in folder.iterdir())):
        raise DarknetError("exists and is not an empty folder; choose a new name", folder)
    try:
        for number in range(images):
            image, labels = _scene(make_rng(seed, "scene", number))
            split = folder / ("valid" if number % VALIDATION_EVERY == 1 else "train")
            split.mkdir(parents=True, exist_ok=True)
            image.save(encoded := BytesIO(), "JPEG", quality=_QUALITY, optimize=True)  # Pillow ignores short writes
            (split / f"{number:04}.jpg").write_bytes(encoded.getvalue())
            (split / f"{number:04}.txt").write_bytes("".join(labels).encode())
        write_names(folder / "shapes.names", list(_OUTLINES))
    except BaseException as error:
        for name in ("train", "valid"):  # a partial dataset would look complete, and would block a retry
            shutil.rmtree(folder / name, ignore_errors=True)
        if isinstance(error, OSError):
            raise WriteError(folder, error.strerror) from None
        raise
    return images


def _scene(rng: Random) -> tuple[Image.Image, list[str]]:
    image = _background(rng)
    boxes: list[Corners] = []
    labels = []
    for _ in range(rng.choice((1, 2, 2, 3, 3, 4))):
        class_id = rng.randrange(len(_OUTLINES))
        mask = _mask(rng, list(_OUTLINES.values())[class_id])
        if box := _free_position(rng, mask.size, boxes):
            image.paste(_colour(rng.random(), rng.uniform(0.2, 0.8), rng.uniform(0.85, 1)), box, mask)
            boxes.append(box)
            values = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2, *mask.size)
            labels.append(f"{class_id} " + " ".join(f"{value / SIDE:.4f}" for value in values) + "\n")
    return image, labels


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _background(rng: Random) -> Image.Image:
    """Return a gradient or cloud pattern, darker than any shape, with up to three lines across it."""
    cells, hue, value = rng.choice((2, 3, 5, 8)), rng.random(), rng.uniform(0.15, 0.4)
    patches = [
        _colour(hue + rng.uniform(-0.15, 0.15), rng.uniform(0, 0.7), value + rng.uniform(-0.1, 0.1))
        for _ in range(cells * cells)
    ]
    grid = Image.fromarray(np.array(patches, np.uint8).reshape(cells, cells, 3))
    image = grid.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    for _ in range(rng.randrange(4)):
        ends = [SIDE * rng.uniform(-0.2, 1.2) for _ in range(4)]
        colour = _colour(rng.random(), rng.uniform(0, 0.5), value + rng.uniform(-0.1, 0.15))
        ImageDraw.Draw(image).line(ends, colour, rng.randint(2, 6))
    return image


def _mask(rng: Random, outline: np.ndarray) -> Image.Image:
    """Return a tightly cropped mask of the shape, squashed a little and rotated."""
    angle = rng.uniform(0, math.tau)
    rotated = (outline.real + 1j * outline.imag * rng.uniform(0.8, 1)) * complex(math.cos(angle), math.sin(angle))
    points = np.stack([rotated.real, rotated.imag], axis=1)
    points -= points.min(axis=0)
    extent = points.max(axis=0)
    width, height = np.rint(extent / extent.max() * SIDE * rng.uniform(*_OBJECT_SIDES)).astype(int).tolist()
    mask = Image.new("L", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
    ImageDraw.Draw(mask).polygon(np.rint(points / extent * np.subtract(mask.size, 1)).ravel().tolist(), fill=255)
    return mask.reduce(_SUPERSAMPLING)


def _free_position(rng: Random, size: tuple[int, int], taken: list[Corners]) -> Corners | None:
    for _ in range(_TRIES):
        left, top = rng.randint(0, SIDE - size[0]), rng.randint(0, SIDE - size[1])
        right, bottom = left + size[0], top + size[1]
        if all(max(left - x1, x0 - right, top - y1, y0 - bottom) >= _GAP * SIDE for x0, y0, x1, y1 in taken):
            return left, top, right, bottom
    return None
