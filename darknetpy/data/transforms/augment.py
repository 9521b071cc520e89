"""Making one training image and its truth from one sample, or from several when they are mixed."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from darknetpy.data.cache import ImageCache
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.filters import add_noise, blur
from darknetpy.data.transforms.geometry import Size, cutmix_patch, into_tile, mosaic_tiles, place_image, random_crop
from darknetpy.data.transforms.resize import CANVAS
from darknetpy.data.transforms.rng import random_scale
from darknetpy.data.transforms.warp import Colour, Region, warp

Truth = int | np.ndarray

BACKGROUND_BLUR = 17
CLASSIFIER_BLUR = 15
LARGEST_BLUR = 255
LARGEST_NOISE = 127


class _Part(NamedTuple):
    """One sample's share of a training image."""

    sample: Sample
    region: Region
    share: float
    onto: np.ndarray


@dataclass(frozen=True)
class Augmenter:
    settings: AugmentationConfig
    images: ImageCache
    classes: int
    cfg_side: int  # the longer side of the cfg's input, to which crop sizes refer

    def draw(self, rng: Random, sample: Sample, out: np.ndarray, spare: np.ndarray) -> Truth:
        """Fill `out`, float32 (channels, height, width). `spare`, of the same shape, is overwritten."""
        is_detector = sample.label is None
        mix = self._choose_mix(rng, is_detector)
        parts = self._parts(rng, mix, sample, out, spare)
        if is_detector:
            truth: Truth = self._place(rng, parts, tiled=mix == "mosaic")
        else:
            truth = self._crop(rng, parts)
        if mix == "mixup":
            out += spare
            out *= 0.5
        if self.settings.blur > 0:
            self._blur(rng, out, spare, np.asarray(truth) if is_detector else None)
        if self.settings.gaussian_noise > 0 and rng.random() < 0.5:
            add_noise(out, min(self.settings.gaussian_noise, LARGEST_NOISE) / 255, rng.getrandbits(32))
        return truth

    def _choose_mix(self, rng: Random, is_detector: bool) -> str | None:
        """Half of the images are mixed. As in Darknet, mixup gives way to the other two."""
        wanted = {"mosaic": self.settings.mosaic, "cutmix": self.settings.cutmix and not is_detector}
        mixes = [mix for mix, is_on in wanted.items() if is_on] or ["mixup"] * self.settings.mixup
        return rng.choice(mixes) if mixes and rng.random() < 0.5 else None

    def _parts(self, rng: Random, mix: str | None, sample: Sample, out: np.ndarray, spare: np.ndarray) -> list[_Part]:
        whole = Region(0, 0, *_size(out))
        if mix is None:
            return [_Part(sample, whole, 1, out)]
        if mix == "mosaic":
            samples = [sample, *rng.choices(self.images.samples, k=3)]
            rng.shuffle(samples)
            tiles = mosaic_tiles(rng, _size(out))
            return [_Part(s, tile, _area(tile) / _area(whole), out) for s, tile in zip(samples, tiles, strict=True)]
        other = rng.choice(self.images.samples)
        if mix == "mixup":
            return [_Part(sample, whole, 0.5, out), _Part(other, whole, 0.5, spare)]
        patch = cutmix_patch(rng, _size(out))
        share = _area(patch) / _area(whole)
        return [_Part(sample, whole, 1 - share, out), _Part(other, patch, share, out)]

    def _place(self, rng: Random, parts: list[_Part], tiled: bool) -> np.ndarray:
        """Draw a detector's parts, and return their boxes in random order."""
        boxes = []
        for sample, region, _, onto in parts:
            pixels, mean = self.images[sample]
            image, size = (pixels.shape[1], pixels.shape[0]), _size(onto)
            placement = place_image(rng, self.settings, image, size)
            if tiled:
                placement = into_tile(placement, region, size)
            fill = [CANVAS] if self.settings.whole_image else mean
            warp(pixels, onto, placement.affine(image), region, fill, self._colour(rng))
            boxes.append(placement.boxes(sample.boxes, region, size))
        rows = np.concatenate(boxes)
        return rows[sorted(range(len(rows)), key=lambda _: rng.random())[: self.settings.max_boxes]]

    def _crop(self, rng: Random, parts: list[_Part]) -> Truth:
        """Draw a classifier's parts, and return the class, or each class's target where labels can be soft."""
        settings = self.settings
        for sample, region, _, onto in parts:
            pixels = self.images[sample].pixels
            affine = random_crop(rng, settings, (pixels.shape[1], pixels.shape[0]), _size(onto), self.cfg_side)
            warp(pixels, onto, affine, region, [0.0], self._colour(rng))
        labels = np.array([part.sample.label for part in parts])
        smoothing = settings.label_smooth_eps
        if not (settings.mosaic or settings.mixup or settings.cutmix or smoothing):
            return int(labels[0])
        shares = np.bincount(labels, [part.share for part in parts], self.classes)
        return (shares * (1 - smoothing) + (1 - shares) * smoothing / max(self.classes - 1, 1)).astype(np.float32)

    def _colour(self, rng: Random) -> Colour:
        hue, saturation, exposure = self.settings.hue, self.settings.saturation, self.settings.exposure
        return Colour(rng.uniform(-hue, hue), random_scale(rng, saturation), random_scale(rng, exposure))

    def _blur(self, rng: Random, out: np.ndarray, spare: np.ndarray, boxes: np.ndarray | None) -> None:
        """A quarter of a classifier's images. Of a detector's, a third around the boxes and a third all over."""
        size = min(self.settings.blur, LARGEST_BLUR)
        if boxes is None:
            if rng.random() < 0.25:
                _blur_around(out, spare, CLASSIFIER_BLUR if size == 1 else size, [])
        elif choice := rng.randrange(3):
            centres, sides = boxes[:, 1:3] * _size(out), boxes[:, 3:] * _size(out)
            if choice == 1 or size == 1:
                corners = np.rint(np.hstack([centres - sides / 2, centres + sides / 2])).astype(int)
                _blur_around(out, spare, BACKGROUND_BLUR, corners.tolist())
            else:  # never so much that the smallest object is lost
                _blur_around(out, spare, int(sides.min(initial=8 * size) / 8), [])


def _blur_around(out: np.ndarray, spare: np.ndarray, size: int, sharp: list[Region]) -> None:
    spare[...] = out
    blur(spare, out, size)
    for left, top, right, bottom in sharp:
        out[:, top:bottom, left:right] = spare[:, top:bottom, left:right]


def _size(image: np.ndarray) -> Size:
    return image.shape[2], image.shape[1]


def _area(region: Region) -> int:
    return (region.right - region.left) * (region.bottom - region.top)
