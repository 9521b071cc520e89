"""The cfg keys that say how images are read (antialias, pixel_range, blend_alpha), chosen from the training split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.data import contrast
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.image_files import open_image
from darknetpy.data.images import ImageReader, decode, is_deep
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg
from darknetpy.network.inputs import smooth_side
from darknetpy.network.model import Model
from darknetpy.training.recipe.adapt import change
from darknetpy.training.recipe.box_stats import MAX_IMAGES, spread

MAX_DECODED_IMAGES = 100


def adapt_image_keys(cfg: Cfg, model: Model, training: Sequence[Sample], pinned: frozenset[str]) -> list[str]:
    """Write the keys that the cfg lacks, and replace a `pixel_range` that would clip the training images.

    Otherwise the cfg's values stay, because its weights may have been trained with them.
    """
    net, notes, samples = cfg.sections[0], [], spread(training, MAX_IMAGES)
    if not net.get("antialias"):
        shrinking = ImageReader(min_side=smooth_side(model))
        # The images of an IDX file are trained on as they are, whatever their size.
        is_unshrunk = any(s.pixels is not None and shrinking.factor(*s.pixels.shape[:2]) > 1 for s in samples)
        net.set("antialias", str(int(not is_unshrunk)))
    deep, with_alpha = _unusual_files([sample.image for sample in samples if sample.pixels is None])
    if "pixel_range" not in pinned and (found := _new_pixel_range(deep, model.options.pixel_range)):
        text = ",".join(f"{value:.10g}" for value in found)
        notes += change(net, "pixel_range", text, "the range of values in the training images")
    if not net.get("blend_alpha") and any(map(contrast.is_transparent, _decoded(with_alpha))):
        notes += change(net, "blend_alpha", 1, "some training images are transparent")
    return notes


def _new_pixel_range(paths: Sequence[Path], current: contrast.PixelRange) -> contrast.PixelRange:
    """Return the range that these images need, or an empty tuple if the current one will do."""
    found = contrast.find_range(map(np.asarray, _decoded(paths)))
    if not current:
        return () if found == contrast.FULL_RANGE else found
    grey_level = (current[1] - current[0]) / 255

    def is_clipped(values: np.ndarray) -> bool:
        return bool(((values < current[0] - grey_level) | (values > current[1] + grey_level)).any())

    # Neither test is enough alone: `found` may be rounded outward, and the pixels may include faulty sensor cells.
    pixels = (np.asarray(image)[..., :3] for image in _decoded(paths))
    return found if is_clipped(np.array(found)) and any(map(is_clipped, pixels)) else ()


def _unusual_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the files with more than 8 bits per channel, and those with alpha, judging by their headers."""
    deep, with_alpha = [], []
    for path in paths:
        with suppress(DarknetError), open_image(path) as image:  # the loader reports what cannot be read
            if is_deep(image):
                deep.append(path)
            if image.has_transparency_data:
                with_alpha.append(path)
    return deep, with_alpha


def _decoded(paths: Sequence[Path]) -> Iterator[Image.Image | np.ndarray]:
    for path in spread(paths, MAX_DECODED_IMAGES):
        with suppress(DarknetError):
            yield decode(path)[0]
