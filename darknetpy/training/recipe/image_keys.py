"""What a new run learns from its training images about how to read them, written into its cfg."""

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


def adapt_image_keys(cfg: Cfg, model: Model, training: Sequence[Sample]) -> list[str]:
    """A key that the cfg has already is kept, because weights may have been trained with it."""
    net, notes, samples = cfg.sections[0], [], spread(training, MAX_IMAGES)
    if not net.get("antialias"):
        shrinking = ImageReader(min_side=smooth_side(model))
        # The images of an IDX file are trained on as they are, whatever their size.
        is_unshrunk = any(s.pixels is not None and shrinking.factor(*s.pixels.shape[:2]) > 1 for s in samples)
        net.set("antialias", str(int(not is_unshrunk)))
    deep, with_alpha = _unusual_files([sample.image for sample in samples if sample.pixels is None])
    if not net.get("pixel_range"):
        found = contrast.find_range(np.asarray(image) for image in _decoded(deep))
        if found not in ((), contrast.FULL_RANGE):
            text = ",".join(f"{value:.10g}" for value in found)
            notes += change(net, "pixel_range", text, "the values that the training images use")
    if not net.get("blend_alpha") and any(map(contrast.is_transparent, _decoded(with_alpha))):
        notes += change(net, "blend_alpha", 1, "some training images are transparent")
    return notes


def _unusual_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Those with more than 8 bits and those with alpha, as their headers say."""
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
