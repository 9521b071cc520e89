import cv2
import numpy as np
import pytest
from PIL import Image

from darknetpy.data.contrast import FULL_RANGE, find_range
from darknetpy.data.images import ImageReader, read_for_display, read_image

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
COLOURS = np.dstack([LEVELS, LEVELS[::-1], LEVELS[:, ::-1]])
INK = np.zeros((16, 16), bool)
INK[4:8, 2:12] = True


@pytest.mark.parametrize(
    ("name", "dtype", "low", "step"),
    [
        ("a.png", np.uint16, 7000, 2),
        ("a.pgm", np.uint16, 0, 4),
        ("a.tif", ">u2", 7000, 2),
        ("a.tif", np.int32, -1_000_000, 9000),
        ("a.tif", np.float32, 20.5, 0.0625),
    ],
)
def test_deep_grey_keeps_every_level(tmp_path, name, dtype, low, step):
    values = (low + step * LEVELS.astype(float)).astype(dtype)
    Image.fromarray(values[..., 0]).save(tmp_path / name)
    reader = ImageReader(1, pixel_range=find_range([values]))
    with Image.open(tmp_path / name) as image:
        for source in (tmp_path / name, image, values, values[..., 0]):
            np.testing.assert_array_equal(reader.read(source)[0], LEVELS)
    np.testing.assert_array_equal(read_for_display(tmp_path / name)[..., :1], LEVELS)


@pytest.mark.parametrize(
    ("name", "flags"), [("a.png", []), ("a.tif", []), ("a.tif", [cv2.IMWRITE_TIFF_COMPRESSION, 1])]
)
def test_deep_colour_keeps_its_low_bytes(tmp_path, name, flags):
    values = 1000 + 3 * COLOURS.astype(np.uint16)
    cv2.imwrite(str(tmp_path / name), values[..., ::-1], flags)
    with Image.open(tmp_path / name) as image:
        for source in (tmp_path / name, image, values):
            np.testing.assert_array_equal(ImageReader(pixel_range=(1000, 1765)).read(source)[0], COLOURS)
    np.testing.assert_array_equal(read_for_display(tmp_path / name), COLOURS)


def test_without_a_range_16_bits_are_scaled_by_65535():
    np.testing.assert_array_equal(read_image(COLOURS * np.uint16(257)), COLOURS)
    assert read_image(np.full((2, 2), 1023, np.uint16)).max() == 4


def test_widened_8_bit_images_keep_their_own_scale():
    assert find_range([LEVELS[2:14] * np.uint16(257)]) == FULL_RANGE
    assert find_range([LEVELS[2:14] / np.float32(255)]) == (0, 1)


def test_faulty_cells_and_missing_data_do_not_use_up_the_range_but_a_small_object_counts():
    values = np.random.default_rng(0).integers(7000, 7100, (100, 100, 1)).astype(np.float32)
    values[:10], values[10:20], values[50, 50], values[60, 60] = -9999, np.nan, 65535, 40000
    values[70:73, 70:73] = 7600 + np.arange(9).reshape(3, 3, 1)
    low, high = find_range([values])
    assert 6800 < low <= 7000 and 7608 <= high < 7800
    assert ImageReader(1, pixel_range=(low, high)).read(values)[0][:20].max() == 0


def test_one_value_is_no_range():
    assert find_range([np.full((4, 4, 1), 5, np.uint16), np.full((4, 4, 1), np.nan)]) == ()


def drawing(ink, hidden):
    return np.dstack([np.where(INK, ink, hidden)] * 3 + [INK * 255]).astype(np.uint8)


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("blend_alpha", [False, True])
def test_a_drawing_that_is_only_in_the_alpha_is_seen(tmp_path, ink, blend_alpha):
    rgba, palette = Image.fromarray(drawing(ink, ink)), Image.fromarray(INK.astype(np.uint8))
    palette.putpalette([ink] * 6)
    rgba.save(tmp_path / "rgba.png")
    rgba.convert("LA").save(tmp_path / "la.png")
    palette.save(tmp_path / "palette.png", transparency=0)
    for source in (*tmp_path.iterdir(), rgba, np.asarray(rgba), np.asarray(rgba) * np.uint16(257)):
        pixels, _ = ImageReader(1, blend_alpha=blend_alpha).read(source)
        np.testing.assert_array_equal(pixels[..., 0], np.where(INK, ink, 255 - ink))


def test_blending_hides_what_is_transparent_and_shows_both_black_and_white():
    rgba = drawing(0, 77)
    rgba[4:6, 2:12, :3] = 255
    assert np.unique(ImageReader(blend_alpha=True).read(rgba)[0]).tolist() == [0, 128, 255]
    np.testing.assert_array_equal(read_image(rgba), rgba[..., :3])


def test_an_alpha_of_zeros_means_nothing():
    np.testing.assert_array_equal(ImageReader(blend_alpha=True).read(np.dstack([COLOURS, 0 * LEVELS]))[0], COLOURS)
