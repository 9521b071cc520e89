"""Decodes every image once before training, and keeps as many in memory as the budget allows."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader, check_channels, decode, read_image
from darknetpy.diagnostics import report_each
from darknetpy.errors import DarknetError
from darknetpy.system import usable_cores

_FILES_PER_JOB = 16
_MEAN_GRID = 32  # the mean colour is estimated from about this many rows and columns
_OVERHEAD_BYTES = 700  # the Python objects of one entry, which are larger than a thumbnail's pixels


class CachedImage(NamedTuple):
    pixels: np.ndarray
    mean: list[float]  # of each channel, in 0..1


class ImageCache:
    """Filled once and never changed, so it is thread-safe. With shuffled epochs, eviction would not add hits."""

    def __init__(self, samples: Sequence[Sample], reader: ImageReader, budget: int, threads: int = 1) -> None:
        """`budget` is in bytes."""
        check_channels(reader.channels)
        self._reader = reader
        self._images: dict[Path, CachedImage] = {}
        self._free_bytes, self._lock = budget, threading.Lock()
        files = list(dict.fromkeys(sample.image for sample in samples if sample.pixels is None))
        jobs = (files[first : first + _FILES_PER_JOB] for first in range(0, len(files), _FILES_PER_JOB))
        with ThreadPoolExecutor(threads, "darknetpy-scan") as pool:
            errors = dict(chain.from_iterable(pool.map(self._add_all, jobs)))
        self.has_all = len(self._images) + len(errors) == len(files)
        self.samples = [sample for sample in samples if not (errors and sample.image in errors)]
        heading = f"none of the {len(samples)} images can be decoded"
        if self.samples:
            boxes = sum(len(sample.boxes) for sample in samples if sample.image in errors)
            lost = f"{boxes} box(es)" if boxes else "labels"
            heading = f"{len(errors)} image(s) cannot be decoded, and are left out with their {lost}"
        report_each(heading, list(errors.values()), fatal=not self.samples)

    def __getitem__(self, sample: Sample) -> CachedImage:
        if sample.pixels is not None:  # only classifiers have in-memory samples, and they need no mean
            return CachedImage(read_image(sample.pixels, self._reader.channels), [])
        return self._images.get(sample.image) or self._read(sample.image)

    def _add_all(self, paths: Sequence[Path]) -> list[tuple[Path, DarknetError]]:
        return [(path, error) for path in paths if (error := self._add(path))]

    def _add(self, path: Path) -> DarknetError | None:
        """Decode the image, and cache it if there is room. Return the error if it cannot be decoded."""
        try:
            if self._free_bytes > 0:
                self._images[path] = image = self._read(path)
                with self._lock:
                    self._free_bytes -= image.pixels.nbytes + _OVERHEAD_BYTES
            else:
                decode(path, 1, with_deep_colour=False)  # a JPEG is decoded much faster at an eighth of its size
        except DarknetError as error:
            return DarknetError(error.message, error.where)  # without the traceback, whose frames hold the pixels
        return None

    def _read(self, path: Path) -> CachedImage:
        pixels, _ = self._reader.read(path)
        rows, columns = (max(side // _MEAN_GRID, 1) for side in pixels.shape[:2])
        return CachedImage(pixels, (pixels[::rows, ::columns].mean(axis=(0, 1)) / 255).tolist())


def readable_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples whose images can be decoded, and give one warning for the rest."""
    return ImageCache(samples, ImageReader(), 0, usable_cores()).samples
