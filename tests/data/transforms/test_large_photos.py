"""A large photo is resized from only those of its rows that the warp reads."""

import numpy as np
import pytest
from PIL import Image

from darknetpy.data.transforms import pixels
from darknetpy.data.transforms.resize import resize_to_input
from darknetpy.layers.net import ResizeMode


@pytest.mark.parametrize("seed", range(40))
def test_the_input_is_that_of_the_whole_array(seed, monkeypatch):
    rng, channels = np.random.default_rng(seed), 1 if seed % 5 == 0 else 3
    out = np.empty((2, channels, *rng.integers(1, 40, 2)), np.float32)
    # With whole steps, positions fall on the edges between rows.
    height = int(rng.choice([rng.integers(900, 2000), 40 * out.shape[2], 50 * (out.shape[2] - 1) + 1]))
    array = rng.integers(1, 256, (height, rng.integers(900, 1100), channels), np.uint8)
    mode, style = list(ResizeMode)[seed % 3], rng.choice(["darknet", "centre", "corner"])
    monkeypatch.setattr(pixels, "_MIN_SPARSE_PIXELS", 0)
    for image, row in zip((array, Image.fromarray(array.squeeze(2) if channels == 1 else array)), out, strict=True):
        resize_to_input(image, row, mode, style=style if mode is ResizeMode.LETTERBOX else "darknet")
    np.testing.assert_array_equal(*out)


def test_the_other_rows_are_not_copied():
    copied, places = pixels.rows_of(Image.new("RGB", (2100, 2100), "white"), np.array([-3, 10.5, 700, 5000]))
    assert copied.shape == (8, 2100, 3) and copied.all()
    assert places[[0, 1, 10, 11, 699, 700, 701, 2099]].tolist() == [*range(8)]
