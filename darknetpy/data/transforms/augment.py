"""Builds one augmented training image and its target, from one sample or, in mosaic, mixup and cutmix, several."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from darknetpy.data.cache import ImageCache
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import averaged, picture_of
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.data.transforms.crops import CropSampler, visible_boxes
from darknetpy.data.transforms.filters import add_noise, blur
from darknetpy.data.transforms.geometry import cutmix_patch, into_quadrant, mosaic_quadrants, place_image, random_crop
from darknetpy.data.transforms.pixels import pixels_of
from darknetpy.data.transforms.resize import CANVAS, Size
from darknetpy.data.transforms.rng import random_scale
from darknetpy.data.transforms.warp import Colour, Region, warp

Target = int | np.ndarray

BACKGROUND_BLUR = 17
CLASSIFIER_BLUR = 15
MAX_BLUR = 255
MAX_NOISE = 127


class _Part(NamedTuple):
    """One sample's part of a training image, with its weight in a mixed class label."""

    sample: Sample
    region: Region
    weight: float
    canvas: np.ndarray


@dataclass(frozen=True)
class Augmenter:
    settings: AugmentationConfig
    images: ImageCache
    classes: int
    cfg_side: int  # `train_crop`, or else the longer side of the cfg's input, to which crop sizes refer
    crops: CropSampler | None = None

    def draw(self, rng: Random, sample: Sample, out: np.ndarray, scratch: np.ndarray) -> Target:
        """Fill `out`, float32 CHW, and return its target. `scratch` has the same shape, and is overwritten."""
        is_detector = sample.label is None
        mix = self._choose_mix(rng, is_detector)
        parts = self._parts(rng, mix, sample, out, scratch)
        target = self._place_parts(rng, parts, mix == "mosaic") if is_detector else self._crop_parts(rng, parts)
        if mix == "mixup":
            out += scratch
            out *= 0.5
        if self.settings.blur > 0:
            self._blur(rng, out, scratch, np.asarray(target) if is_detector else None)
        if self.settings.gaussian_noise > 0 and rng.random() < 0.5:
            add_noise(out, min(self.settings.gaussian_noise, MAX_NOISE) / 255, rng.getrandbits(32))
        return target

    def _choose_mix(self, rng: Random, is_detector: bool) -> str | None:
        """Choose a mix for half of the images. As in Darknet, mixup is used only if mosaic and cutmix are off."""
        wanted = {"mosaic": self.settings.mosaic, "cutmix": self.settings.cutmix and not is_detector}
        mixes = [mix for mix, is_on in wanted.items() if is_on] or (["mixup"] if self.settings.mixup else [])
        return rng.choice(mixes) if mixes and rng.random() < 0.5 else None

    def _parts(self, rng: Random, mix: str | None, sample: Sample, out: np.ndarray, scratch: np.ndarray) -> list[_Part]:
        whole = Region(0, 0, *_size(out))
        if mix is None:
            return [_Part(sample, whole, 1, out)]
        if mix == "mosaic":
            samples = [sample, *rng.choices(self.images.samples, k=3)]
            rng.shuffle(samples)
            quadrants = zip(samples, mosaic_quadrants(rng, _size(out)), strict=True)
            return [_Part(each, region, _area(region) / _area(whole), out) for each, region in quadrants]
        other = rng.choice(self.images.samples)
        if mix == "mixup":
            return [_Part(sample, whole, 0.5, out), _Part(other, whole, 0.5, scratch)]
        patch = cutmix_patch(rng, _size(out))
        weight = _area(patch) / _area(whole)
        return [_Part(sample, whole, 1 - weight, out), _Part(other, patch, weight, out)]

    def _place_parts(self, rng: Random, parts: list[_Part], is_mosaic: bool) -> np.ndarray:
        """Draw a detector's parts, and return their boxes in random order."""
        rows = np.concatenate(
            [
                self._draw_crop(rng, part, self.crops) if self.crops else self._draw_whole(rng, part, is_mosaic)
                for part in parts
            ]
        )
        return rows[sorted(range(len(rows)), key=lambda _: rng.random())[: self.settings.max_boxes]]

    def _draw_whole(self, rng: Random, part: _Part, is_mosaic: bool) -> np.ndarray:
        pixels, mean = self.images[part.sample]
        image, size = (pixels.shape[1], pixels.shape[0]), _size(part.canvas)
        placement = place_image(rng, self.settings, image, size)
        if is_mosaic:
            placement = into_quadrant(placement, part.region, size)
        fill = [CANVAS] if self.settings.whole_image else mean
        warp(pixels, part.canvas, placement.affine(image), part.region, fill, self._colour(rng))
        return placement.boxes(part.sample.boxes, part.region, size)

    def _draw_crop(self, rng: Random, part: _Part, crops: CropSampler) -> np.ndarray:
        sample, box = crops.choose(rng, part.sample)
        pixels = self.images[sample].pixels
        image = pixels.shape[1], pixels.shape[0]
        placement = crops.place(rng, image, box, part.region)
        if self.settings.overview and (factor := int(min(image[0] / placement.width, image[1] / placement.height))) > 1:
            small = averaged(picture_of(pixels), factor)  # The overview averages, where a warp would skip pixels.
            pixels, image = pixels_of(small), small.size
        warp(pixels, part.canvas, placement.affine(image), part.region, [CANVAS], self._colour(rng))
        return visible_boxes(placement, sample.boxes, part.region, _size(part.canvas), self.settings.min_visible)

    def _crop_parts(self, rng: Random, parts: list[_Part]) -> Target:
        """Draw a classifier's parts. Return the class id, or a soft label if mixing or label smoothing is on."""
        settings = self.settings
        for sample, region, _, canvas in parts:
            pixels = self.images[sample].pixels
            affine = random_crop(rng, settings, (pixels.shape[1], pixels.shape[0]), _size(canvas), self.cfg_side)
            warp(pixels, canvas, affine, region, [0.0], self._colour(rng))
        labels = np.array([part.sample.label for part in parts])
        smoothing = settings.label_smooth_eps
        if not (settings.mosaic or settings.mixup or settings.cutmix or smoothing):
            return int(labels[0])
        weights = np.bincount(labels, [part.weight for part in parts], self.classes)
        return (weights * (1 - smoothing) + (1 - weights) * smoothing / max(self.classes - 1, 1)).astype(np.float32)

    def _colour(self, rng: Random) -> Colour:
        hue, saturation, exposure = self.settings.hue, self.settings.saturation, self.settings.exposure
        return Colour(rng.uniform(-hue, hue), random_scale(rng, saturation), random_scale(rng, exposure))

    def _blur(self, rng: Random, out: np.ndarray, scratch: np.ndarray, boxes: np.ndarray | None) -> None:
        """Blur a quarter of a classifier's images. Of a detector's, blur a third outside the boxes, a third fully."""
        size = min(self.settings.blur, MAX_BLUR)
        if boxes is None:
            if rng.random() < 0.25:
                _blur_around(out, scratch, CLASSIFIER_BLUR if size == 1 else size, [])
        elif choice := rng.randrange(3):
            centres, sides = boxes[:, 1:3] * _size(out), boxes[:, 3:] * _size(out)
            if choice == 1 or size == 1:
                corners = np.rint(np.hstack([centres - sides / 2, centres + sides / 2])).astype(int)
                _blur_around(out, scratch, BACKGROUND_BLUR, corners.tolist())
            else:  # limited, so that the smallest object stays visible
                _blur_around(out, scratch, int(sides.min(initial=8 * size) / 8), [])


def _blur_around(out: np.ndarray, scratch: np.ndarray, size: int, sharp: list[Region]) -> None:
    scratch[...] = out
    blur(scratch, out, size)
    for left, top, right, bottom in sharp:
        out[:, top:bottom, left:right] = scratch[:, top:bottom, left:right]


def _size(image: np.ndarray) -> Size:
    return image.shape[2], image.shape[1]


def _area(region: Region) -> int:
    return (region.right - region.left) * (region.bottom - region.top)
