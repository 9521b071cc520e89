import numpy as np
import pytest
from PIL import Image

from darknetpy.data.transforms import pixels


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("count", [1, 15, 33, 1001])
def test_padding_is_dropped_between_guards(count):
    padded, whole = noise(count, 4), np.full(3 * count + 128, 7, np.uint8)
    pixels._drop_padding.run(1, padded, whole[64:], count)
    np.testing.assert_array_equal(whole, np.r_[[7] * 64, padded[:, :3].ravel(), [7] * 64])


# The last three lie just within one of Pillow's blocks, and on either side of its size.
@pytest.mark.parametrize(
    "shape", [(3, 5, 3), (401, 333, 1), (401, 333, 3), *((n, 2047, 3) for n in (2048, 2049, 2050))]
)
def test_the_pixels_are_pillows(shape):
    wanted = noise(*shape)
    np.testing.assert_array_equal(pixels.pixels_of(Image.fromarray(wanted.squeeze())), wanted)


def test_rows_that_pillow_pads_are_read_rightly():
    wanted, alignment = noise(401, 333, 3), Image.core.get_alignment()
    Image.core.set_alignment(64)
    try:
        np.testing.assert_array_equal(pixels.pixels_of(Image.fromarray(wanted)), wanted)
    finally:
        Image.core.set_alignment(alignment)
