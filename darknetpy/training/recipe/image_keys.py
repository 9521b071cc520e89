"""The cfg keys that say how images are read (antialias, pixel_range, blend_alpha), chosen from the training split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from darknetpy.data import contrast
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import ImageReader, decode
from darknetpy.network.inputs import smooth_side
from darknetpy.training.recipe.box_stats import MAX_IMAGES, spread
from darknetpy.training.recipe.editor import CfgEditor

MAX_DECODED_IMAGES = 100


def adapt_image_keys(editor: CfgEditor, training: Sequence[Sample]) -> None:
    """Write the keys that the cfg lacks, and replace a `pixel_range` that would clip the training images.

    Otherwise the cfg's values stay, because its weights may have been trained with them.
    """
    model, samples = editor.model, spread(training, MAX_IMAGES)
    if not editor.get("antialias"):
        shrinking = ImageReader(min_side=smooth_side(model))
        # The images of an IDX file are trained on as they are, whatever their size.
        is_unshrunk = any(s.pixels is not None and shrinking.factor(*s.pixels.shape[:2]) > 1 for s in samples)
        editor.cfg.sections[0].set("antialias", str(int(not is_unshrunk)))  # Every run has it, so it needs no note.
    deep = [sample.image for sample in samples if sample.facts.is_deep and "pixel_range" not in editor.pinned_net]
    if found := _new_pixel_range(spread(deep, MAX_DECODED_IMAGES), model.options.pixel_range):
        editor.set(
            "pixel_range", ",".join(f"{value:.10g}" for value in found), "the range of values in the training images"
        )
    if not editor.get("blend_alpha") and any(sample.facts.is_transparent for sample in samples):
        editor.set("blend_alpha", 1, "some training images are transparent")


def _new_pixel_range(paths: Sequence[Path], current: contrast.PixelRange) -> contrast.PixelRange:
    """Return the range that these images need, or an empty tuple if the current one will do."""
    clipped = []

    def is_clipped(values: np.ndarray) -> bool:
        grey_level = (current[1] - current[0]) / 255
        return bool(((values < current[0] - grey_level) | (values > current[1] + grey_level)).any())

    def decoded() -> Iterator[np.ndarray]:
        for path in paths:
            yield (pixels := np.asarray(decode(path)[0]))
            clipped.append(bool(current) and is_clipped(pixels[..., :3]))

    found = contrast.find_range(decoded())
    if not current:
        return () if found == contrast.FULL_RANGE else found
    # Neither test is enough alone: `found` may be rounded outward, and the pixels may include faulty sensor cells.
    return found if is_clipped(np.array(found)) and any(clipped) else ()
