import colorsys

import numpy as np
import pytest

from darknetpy.data.transforms.filters import add_noise, blur
from darknetpy.data.transforms.resize import boxes_to_image, resize_to_input
from darknetpy.data.transforms.warp import Affine, Colour, Region, warp
from darknetpy.layers.net import ResizeMode
from tests.data.files import guarded


def sampled(image, x, y):
    """Bilinear values at these positions, channels first, with the border repeated."""
    height, width, _ = image.shape
    x, y = np.clip(x, 0, width - 1), np.clip(y, 0, height - 1)
    left, top = x.astype(int), y.astype(int)
    right, bottom = np.minimum(left + 1, width - 1), np.minimum(top + 1, height - 1)
    planes, u, v = image.transpose(2, 0, 1) / 255, x - left, y - top
    upper, lower = (planes[:, row, left] * (1 - u) + planes[:, row, right] * u for row in (top, bottom))
    return upper * (1 - v) + lower * v


def resized(image, width, height):
    return sampled(
        image, *np.meshgrid(np.linspace(0, image.shape[1] - 1, width), np.linspace(0, len(image) - 1, height))
    )


@pytest.mark.parametrize("seed", range(40))
def test_warp_matches_numpy_and_writes_only_its_region(seed):
    rng = np.random.default_rng(seed)
    channels, width = rng.choice([1, 3]), rng.choice([1, 17, 259, 530])
    image = rng.integers(0, 256, (rng.choice([1, 2, 13]), rng.choice([1, 2, 37]), channels), np.uint8)
    affine = Affine(*(rng.integers(-256, 256, 6) / (1024, 128, 32, 4096, 128, 32)))  # exact in float32
    region = Region(rng.integers(min(width, 3)), 1, width - rng.integers(min(width, 2)), 6)
    fill = rng.random(channels) if seed % 2 else None
    out, intact = guarded((channels, 7, width))
    expected = out.copy()
    warp(image, out, affine, region, fill)

    rows, columns = np.mgrid[region.top : region.bottom, region.left : region.right]
    x, y = affine.xx * columns + affine.xy * rows + affine.x0, affine.yx * columns + affine.yy * rows + affine.y0
    values = sampled(image, x, y)
    if fill is not None:
        values[:, (x < -0.5) | (y < -0.5) | (x > image.shape[1] - 0.5) | (y > len(image) - 0.5)] = fill[:, None]
    expected[:, rows, columns] = values
    np.testing.assert_allclose(out, expected, atol=1e-6)
    assert intact()


@pytest.mark.parametrize("colour", [(0.1, 1.5, 0.7), (-0.45, 0.75, 1.5), (1.25, 1, 1), (0, 0, 1), (0, 1, 1.2)])
def test_colour_matches_colorsys(colour):
    image = np.random.default_rng(0).choice(np.array([0, 1, 90, 91, 180, 255], np.uint8), (3, 99, 3))
    out, intact = guarded((3, 3, 99))
    warp(image, out, Affine(1, 0, 0, 0, 1, 0), Region(0, 0, 99, 3), None, Colour(*colour))
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3) / 255]
    expected = [
        colorsys.hsv_to_rgb((h + colour[0]) % 1, min(s * colour[1], 1), min(v * colour[2], 1)) for h, s, v in hsv
    ]
    np.testing.assert_allclose(out.reshape(3, -1).T, expected, atol=1e-5)
    assert intact()


def test_a_grey_image_takes_only_the_exposure():
    out = np.empty((1, 1, 2), np.float32)
    warp(
        np.array([[[51], [204]]], np.uint8),
        out,
        Affine(1, 0, 0, 0, 1, 0),
        Region(0, 0, 2, 1),
        None,
        Colour(0.3, 2, 1.5),
    )
    np.testing.assert_allclose(out.ravel(), [0.3, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("out", "region"),
    [
        (np.empty((3, 4, 4), np.float32), Region(0, 0, 5, 4)),
        (np.empty((1, 4, 4), np.float32), Region(0, 0, 4, 4)),
        (np.empty((3, 4, 4)), Region(0, 0, 4, 4)),
        (np.empty((4, 4, 3), np.float32).T, Region(0, 0, 4, 4)),
    ],
)
def test_warp_refuses_what_would_overrun(out, region):
    with pytest.raises(ValueError, match="cannot warp"):
        warp(np.zeros((4, 4, 3), np.uint8), out, Affine(1, 0, 0, 0, 1, 0), region)


def fitted(image_size, fit):
    image = np.random.default_rng(0).integers(0, 256, (image_size[1], image_size[0], 3), np.uint8)
    out = np.full((3, 16, 20), np.nan, np.float32)
    resize_to_input(image, out, fit)
    return image, out


@pytest.mark.parametrize("size", [(20, 16), (53, 7), (1, 1)])
def test_stretch_aligns_the_corners(size):
    image, out = fitted(size, ResizeMode.STRETCH)
    np.testing.assert_allclose(out, resized(image, 20, 16), atol=1e-5)


@pytest.mark.parametrize(("size", "inner", "corner"), [((41, 23), (20, 11), (0, 2)), ((9, 20), (7, 16), (6, 0))])
def test_letterbox_and_the_way_back(size, inner, corner):
    image, out = fitted(size, ResizeMode.LETTERBOX)
    expected = np.full((3, 16, 20), 0.5)
    expected[:, corner[1] : corner[1] + inner[1], corner[0] : corner[0] + inner[0]] = resized(image, *inner)
    np.testing.assert_allclose(out, expected, atol=1e-5)
    top_left_quarter = np.array([[0.5 - inner[0] / 80, 0.5 - inner[1] / 64, inner[0] / 40, inner[1] / 32]])
    np.testing.assert_allclose(
        boxes_to_image(top_left_quarter, size, (20, 16), ResizeMode.LETTERBOX), [[0.25, 0.25, 0.5, 0.5]]
    )


def test_crop_scales_the_short_side_to_the_width():
    image, out = fitted((47, 30), ResizeMode.CROP)
    np.testing.assert_allclose(out, resized(image, 31, 20)[:, 2:18, 5:25], atol=1e-5)


@pytest.mark.parametrize(("shape", "size"), [((3, 21, 37), 17), ((1, 2, 3), 9), ((3, 5, 1), 10), ((1, 4, 4), 1)])
def test_blur_matches_numpy(shape, size):
    image, radius = np.random.default_rng(0).random(shape, np.float32), size // 2
    out, intact = guarded(shape)
    blur(image, out, size)
    taps = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * (0.3 * radius + 0.5) ** 2))
    padded = np.pad(image, [(0, 0), (radius, radius), (radius, radius)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (len(taps), len(taps)), (1, 2))
    np.testing.assert_allclose(out, windows @ taps @ taps / taps.sum() ** 2, atol=1e-5)
    assert intact()


def test_noise_has_the_deviation_asked_for_and_stays_in_range():
    image, intact = guarded((3, 101, 103))
    image[:] = np.array([0.5, 0, 1])[:, None, None]
    add_noise(image, 0.1, 2**32 - 5)
    noise = image[0].ravel() - 0.5
    assert abs(noise.mean()) < 0.004 and noise.std() == pytest.approx(0.1, rel=0.03)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.04
    assert (image.min(), image.max()) == (0, 1) and intact()
