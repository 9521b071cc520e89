"""Makes sure before training that every image can be decoded, and keeps as many in memory as the budget allows."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader, check_channels, decode, read_image
from darknetpy.data.scan import scan
from darknetpy.diagnostics import report_each
from darknetpy.errors import DarknetError
from darknetpy.system import usable_cores

_MEAN_GRID = 32  # the mean colour is estimated from about this many rows and columns
_OVERHEAD_BYTES = 700  # the Python objects of one entry, which are larger than a thumbnail's pixels


class CachedImage(NamedTuple):
    pixels: np.ndarray
    mean: list[float]  # of each channel, in 0..1


class ImageCache:
    """A thread-safe cache that never evicts. With shuffled epochs, eviction would not add hits.

    Images that an earlier run has decoded are not checked again, so they enter the cache when they are first used.
    """

    def __init__(self, samples: Sequence[Sample], reader: ImageReader, budget: int, threads: int = 1) -> None:
        """`budget` is in bytes."""
        check_channels(reader.channels)
        self._reader = reader
        self._images: dict[Path, CachedImage] = {}
        self._errors: dict[Path, DarknetError] = {}
        self._free_bytes, self._lock = budget, threading.Lock()
        files = list(dict.fromkeys(sample.image for sample in samples if sample.pixels is None))
        answers = scan(f"decoded by Pillow {PIL.__version__}", files, self._check, size=0, threads=threads)
        errors = {file: self._errors[file] for file, answer in zip(files, answers, strict=True) if answer is None}
        self._readable = len(files) - len(errors)
        self.samples = [sample for sample in samples if not (errors and sample.image in errors)]
        heading = f"none of the {len(samples)} images can be decoded"
        if self.samples:
            boxes = sum(len(sample.boxes) for sample in samples if sample.image in errors)
            lost = f"{boxes} box(es)" if boxes else "labels"
            heading = f"{len(errors)} image(s) cannot be decoded, and are left out with their {lost}"
        report_each(heading, list(errors.values()), fatal=not self.samples)

    @property
    def has_all(self) -> bool:
        return len(self._images) == self._readable

    def __getitem__(self, sample: Sample) -> CachedImage:
        if sample.pixels is not None:  # only classifiers have in-memory samples, and they need no mean
            return CachedImage(read_image(sample.pixels, self._reader.channels), [])
        return self._images.get(sample.image) or self._read(sample.image)

    def _check(self, path: Path) -> bytes | None:
        """Decode the image. If that fails, keep the error and return None."""
        try:
            if self._free_bytes > 0:
                self._read(path)
            else:
                decode(path, 1, with_deep_colour=False)  # a JPEG is decoded much faster at an eighth of its size
        except DarknetError as error:
            self._errors[path] = DarknetError(error.message, error.where)  # the traceback's frames hold the pixels
            return None
        return b""

    def _read(self, path: Path) -> CachedImage:
        """Decode the image, and keep it if there is room."""
        pixels, _ = self._reader.read(path)
        rows, columns = (max(side // _MEAN_GRID, 1) for side in pixels.shape[:2])
        image = CachedImage(pixels, (pixels[::rows, ::columns].mean(axis=(0, 1)) / 255).tolist())
        with self._lock:
            if self._free_bytes > 0 and path not in self._images:
                self._images[path] = image
                self._free_bytes -= pixels.nbytes + _OVERHEAD_BYTES
        return image


def readable_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples whose images can be decoded, and give one warning for the rest."""
    return ImageCache(samples, ImageReader(), 0, usable_cores()).samples
