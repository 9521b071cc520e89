"""Keeps as many decoded training images in memory as the budget allows."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader, check_channels, read_image

_MEAN_GRID = 32  # the mean colour is estimated from about this many rows and columns
_OVERHEAD_BYTES = 700  # the Python objects of one entry, which are larger than a thumbnail's pixels


class CachedImage(NamedTuple):
    pixels: np.ndarray
    mean: list[float]  # of each channel, in 0..1


class ImageCache:
    """A thread-safe cache that never evicts. With shuffled epochs, eviction would not add hits."""

    def __init__(self, samples: Sequence[Sample], reader: ImageReader, budget: int) -> None:
        """`budget` is in bytes."""
        check_channels(reader.channels)
        self.samples, self._reader = samples, reader
        self._images: dict[Path, CachedImage] = {}
        self._free_bytes, self._lock = budget, threading.Lock()
        self._files = len({sample for sample in samples if sample.pixels is None})

    @property
    def has_all(self) -> bool:
        return len(self._images) == self._files

    def __getitem__(self, sample: Sample) -> CachedImage:
        if sample.pixels is not None:  # only classifiers have in-memory samples, and they need no mean
            return CachedImage(read_image(sample.pixels, self._reader.channels), [])
        return self._images.get(sample.image) or self._read(sample.image)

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
