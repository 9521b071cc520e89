"""Building the training loader from a cfg: its augmentation keys, and the input size at each step."""

import math
from collections.abc import Sequence
from dataclasses import fields
from statistics import fmean

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.loader import Loader, LoaderResources
from darknetpy.data.transforms import multiscale
from darknetpy.data.transforms.config import AugmentationConfig
from darknetpy.errors import DarknetError, log
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.layers.net import ResizeMode
from darknetpy.layers.options import Dialect
from darknetpy.network.inputs import reader_of
from darknetpy.network.model import Model
from darknetpy.system import gpu_index, machine_memory
from darknetpy.training.distributed.communicator import Ranks

SAMPLED_UPDATES = 200
FIXED_COST = 0.15  # the fraction of a full-size step's time that does not depend on the input size
CACHE_SHARE = 0.15  # of the memory, for decoded images; the net may take 0.6


class InputSizes:
    """The input (height, width) at each step, counted from 0. A timed run changes `updates` as it replans."""

    def __init__(self, model: Model, seed: int) -> None:
        self.model, self.seed = model, seed
        self.updates = model.options.max_batches
        heads = list(model.detector_heads.values())
        self.random = heads[-1].multiscale if heads else float(model.options.random)
        crop = model.options.train_crop
        self.full_size = (crop, crop) if crop else (model.input_shape.h, model.input_shape.w)
        self._checked: set[tuple[int, int]] = set()

    def at(self, update: int) -> tuple[int, int]:
        size = self._multiscale_size(update)
        if self.model.options.grow_from != 1:
            size = self._grown(size, update)
        if size not in self._checked:
            if not self.model.accepts(*size):
                key, off = (
                    ("random", 0) if self.random else ("train_crop", 0) if size == self.full_size else ("grow_from", 1)
                )
                raise DarknetError(
                    f"{key} resizes the input to {size[1]}x{size[0]}, which this net cannot "
                    f"take; set {key}={off}, or set resize_step in [net] to the net's total stride",
                    self.model.cfg.path,
                )
            self._checked.add(size)
        return size

    def largest(self) -> tuple[int, int]:
        """Return the largest input size of the run. This also checks a sample of the other sizes."""
        spread = range(0, self.updates, max(self.updates // SAMPLED_UPDATES, 1))
        return max(self.at(update) for update in (self.updates - 1, *spread, *range(0, 40 * SAMPLED_UPDATES, 40)))

    def mean_cost(self, start: int, stop: int) -> float:
        """Estimate the time of a step in this range, as a fraction of the time at full size."""
        sizes = (self.at(start + (stop - start) * part // 32) for part in range(1, 32, 2))
        return FIXED_COST + (1 - FIXED_COST) * fmean(map(math.prod, sizes)) / math.prod(self.full_size)

    def _grown(self, size: tuple[int, int], update: int) -> tuple[int, int]:
        options = self.model.options
        return multiscale.shrunk(
            size, multiscale.growth(update + 1, self.updates, options.grow_from), options.resize_step
        )

    def _multiscale_size(self, update: int) -> tuple[int, int]:
        options, (height, width) = self.model.options, self.full_size
        if not self.random:
            return height, width
        if not self.model.is_detector:
            return multiscale.square_classifier_size(update, self.seed)
        # Darknet spends its last 100 or 200 steps at the largest size. We limit that to a twentieth of the run.
        ending = 200 if options.dialect is Dialect.PJREDDIE else 100
        end = self.updates + max(ending - self.updates // 20, 0)
        if options.dialect is Dialect.PJREDDIE:
            return multiscale.square_detector_size(update, end, self.seed)
        return multiscale.scaled_size(
            update, end, self.seed, height=height, width=width, random=self.random, stride=options.resize_step
        )


def augmentation_of(model: Model) -> AugmentationConfig:
    options = model.options
    settings = {
        key.name: getattr(options, key.name) for key in fields(AugmentationConfig) if hasattr(options, key.name)
    }
    settings["letter_box"] = False
    if model.is_detector:
        *_, head = model.detector_heads.values()  # Darknet reads these keys from the last head only
        letterboxed = model.resize_mode is ResizeMode.LETTERBOX
        whole = letterboxed and options.dialect is Dialect.PJREDDIE and not isinstance(head, YoloV1)
        settings |= {"jitter": head.jitter, "resize": head.resize, "max_boxes": head.max}
        settings |= {"letter_box": letterboxed, "whole_image": whole, "min_crop": None, "max_crop": None}
    return AugmentationConfig(**settings)


def _describe(augmentation: AugmentationConfig, input_sizes: InputSizes) -> str:
    """List the augmentation keys that have an effect on this net's training images."""
    model, defaults = input_sizes.model, AugmentationConfig()
    keys = ["hue", "saturation"] if model.input_shape.c == 3 else []
    keys += ["exposure", "blur", "gaussian_noise", "mosaic", "mixup", "train_crop"]
    keys += ["jitter", "resize"] if model.is_detector else ["cutmix", "angle", "aspect"]
    if not model.is_detector and {augmentation.min_crop, augmentation.max_crop} != {max(model.input_shape[1:])}:
        keys += ["min_crop", "max_crop"]
    values = {key: value for key in keys if (value := getattr(augmentation, key)) != getattr(defaults, key)}
    values |= {"random": input_sizes.random} if input_sizes.random else {}
    values |= {"grow_from": model.options.grow_from} if model.options.grow_from != 1 else {}
    flip = "flip=1 (half of the images are mirrored)" if augmentation.flip else "flip=0 (no mirroring)"
    return ", ".join([flip, *(f"{key}={value:g}" for key, value in values.items())])


def open_loader(
    samples: Sequence[Sample],
    input_sizes: InputSizes,
    start: int,
    ranks: Ranks,
    device: str = "cpu",
    threads: int | None = None,
) -> Loader:
    """Create the loader of this rank's mini-batches. `start` is the number of images already trained on."""
    model, mosaic_until = input_sizes.model, input_sizes.model.options.mosaic_until
    batch, passes = model.options.mini_batch, model.options.passes_per_update
    own_passes = ranks.share(passes)
    augmentation = augmentation_of(model)
    log.info(f"Augmentation: {_describe(augmentation, input_sizes)}")
    cache_bytes = int(CACHE_SHARE * machine_memory() / ranks.place.local_size)
    return Loader(
        samples,
        augmentation,
        shape=model.input_shape,
        batch=batch,
        classes=model.classes,
        seed=input_sizes.seed,
        reader=reader_of(model),
        resources=LoaderResources(cache_bytes, threads or ranks.place.cores, gpu_index(device) is None),
        start=start,
        shuffle=model.options.shuffle,
        size_at=lambda image: input_sizes.at(image // model.options.images_per_update),
        has_mosaic=lambda image: image // model.options.images_per_update < mosaic_until * input_sizes.updates,
        is_for_this_rank=lambda image: (image - start) // batch % passes in own_passes,
    )
