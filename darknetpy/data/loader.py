"""Prepares training mini-batches in background threads while the net works on the previous one."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from darknetpy.data.cache import ImageCache
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader
from darknetpy.data.transforms.augment import Augmenter, Target
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.crops import CropSampler
from darknetpy.data.transforms.resize import to_floats
from darknetpy.data.transforms.rng import make_rng
from darknetpy.errors import warn


class LoaderResources(NamedTuple):
    cache_bytes: int = 512 << 20
    threads: int = 1
    shares_cores: bool = True  # whether the net runs on the same cores, which is not so for a GPU


_DEFAULT_RESOURCES = LoaderResources()


class Batch(NamedTuple):
    x: np.ndarray  # float32 NCHW, valid until the next batch is taken
    targets: list[Target]


class Loader:
    """An endless iterator over shuffled epochs. The k-th image of the stream depends only on the seed, k and its size.

    `shape` is the cfg's (channels, height, width), and `start` is the number of images already used. Three callbacks
    take the index k of a mini-batch's first image, one mini-batch in advance: `size_at` returns its (height, width),
    `has_mosaic` can turn mosaic augmentation off, and `is_for_this_rank` returns False to skip it.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        augmentation: AugmentationConfig,
        *,
        shape: tuple[int, int, int],
        batch: int,
        classes: int,
        seed: int,
        reader: ImageReader | None = None,
        resources: LoaderResources = _DEFAULT_RESOURCES,
        start: int = 0,
        shuffle: bool = True,
        size_at: Callable[[int], tuple[int, int]] | None = None,
        has_mosaic: Callable[[int], bool] = lambda image: True,
        is_for_this_rank: Callable[[int], bool] = lambda image: True,
    ) -> None:
        self._channels, height, width = shape
        is_detector = samples[0].label is None
        side = augmentation.train_crop or max(height, width)
        images = ImageCache(samples, reader or ImageReader(self._channels), resources.cache_bytes)
        self.samples = samples
        if augmentation.cutmix and is_detector:
            warn("cutmix is for classifiers, and is ignored for a detector; mosaic=1 is the closest alternative")
        has_crops = is_detector and augmentation.train_crop
        crops = CropSampler(self.samples, augmentation, (width, height)) if has_crops else None
        self._augmenter = Augmenter(augmentation, images, classes, side, crops)
        self._without_mosaic = replace(self._augmenter, settings=replace(augmentation, mosaic=False))
        self._has_mosaic, self._is_for_this_rank = has_mosaic, is_for_this_rank
        self._batch, self._seed, self._position = batch, seed, start - batch
        self._advance()
        self._size_at = size_at or (lambda _: (height, width))
        self._order = lru_cache(maxsize=1)(self._shuffle)
        self._is_shuffled = shuffle
        unchanged = height == width and augmentation.is_identity(side)
        size = (side, side, self._channels)
        is_ready = unchanged and all(s.pixels is not None and s.pixels.shape == size for s in self.samples)
        self._in_memory = np.array([sample.pixels for sample in self.samples]) if is_ready else None
        self._labels = np.array([sample.label for sample in self.samples] if is_ready else [])
        self._buffers = deque(np.empty(0, np.float32) for _ in range(2))
        self._thread = ThreadPoolExecutor(1, "darknetpy-loader")
        self._threads, self._shares_cores = min(resources.threads, batch), resources.shares_cores
        self._helpers = ThreadPoolExecutor(max(self._threads - 1, 1), "darknetpy-loader")
        self._prefetched: Future[Batch] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._helpers.shutdown()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if (
            self._in_memory is not None
            and not self._prefetched
            and self._in_memory.shape[1:3] == self._size_at(self._position)
        ):
            return self._take_in_memory(self._in_memory)
        batch = (self._prefetched or self._start_next()).result()
        self._prefetched = self._start_next()
        return batch

    def first_inputs(self, size: tuple[int, int]) -> Iterator[np.ndarray]:
        """Yield the stream's mini-batches from its start, at this (height, width), without moving the position."""
        buffer = np.empty((self._batch + self._threads, self._channels, *size), np.float32)
        for first in itertools.count(0, self._batch):
            yield self._fill(self._augmenter, first, buffer).x

    def _take_in_memory(self, pixels: np.ndarray) -> Batch:
        """Slice a mini-batch from pixels that need no augmentation, which is faster than using the thread."""
        epoch, first = divmod(self._position, len(pixels))
        chosen: np.ndarray | slice = slice(first, first + self._batch)
        if first + self._batch > len(pixels):
            chosen = np.array([self._index(self._position + step) for step in range(self._batch)])
        elif self._is_shuffled:
            chosen = self._order(epoch)[chosen]
        self._advance()
        x = np.empty((self._batch, self._channels, *pixels.shape[1:3]), np.float32)
        to_floats(pixels[chosen], x)
        return Batch(x, self._labels[chosen].tolist())

    def _advance(self) -> None:
        self._position += self._batch
        while not self._is_for_this_rank(self._position):
            self._position += self._batch

    def _index(self, number: int) -> int:
        epoch, index = divmod(number, len(self.samples))
        return self._order(epoch)[index] if self._is_shuffled else index

    def _start_next(self) -> Future[Batch]:
        first = self._position
        self._advance()
        shape = (self._batch + self._threads, self._channels, *self._size_at(first))  # each thread has a scratch image
        self._buffers.rotate()
        if self._buffers[0].size < (count := math.prod(shape)):
            self._buffers[0] = np.empty(count, np.float32)
        augmenter = self._augmenter if self._has_mosaic(first) else self._without_mosaic
        return self._thread.submit(self._fill, augmenter, first, self._buffers[0][:count].reshape(shape))

    def _fill(self, augmenter: Augmenter, first: int, buffer: np.ndarray) -> Batch:
        x, own_scratch, *other_scratch = buffer[: self._batch], *buffer[self._batch :]
        pending = deque((row, self.samples[self._index(first + row)]) for row in range(self._batch))
        targets: list[Target] = [0] * self._batch

        def draw_pending(scratch: np.ndarray) -> None:
            while job := _next_job(pending):
                row, sample = job
                targets[row] = augmenter.draw(make_rng(self._seed, "image", first + row), sample, x[row], scratch)

        # One thread keeps ahead of a net on the CPU if it has nothing to decode, and more would only interrupt the net.
        needs_help = not (augmenter.images.has_all and self._shares_cores)
        helpers = [self._helpers.submit(draw_pending, scratch) for scratch in other_scratch if needs_help]
        try:
            draw_pending(own_scratch)
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()
        return Batch(x, targets)

    def _shuffle(self, epoch: int) -> np.ndarray:
        seed = make_rng(self._seed, "order", epoch).getrandbits(64)
        return np.random.default_rng(seed).permutation(len(self.samples))


def _next_job(pending: deque[tuple[int, Sample]]) -> tuple[int, Sample] | None:
    try:
        return pending.popleft()
    except IndexError:  # Another thread may take the last job between a test for one and this call.
        return None
