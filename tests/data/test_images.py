import numpy as np
import pytest
from PIL import Image

from darknetpy.data import images
from darknetpy.data.images import read_image
from darknetpy.errors import DarknetError

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("picture", "kind", "expected"),
    [
        (Image.fromarray(RGB), "WEBP", RGB),
        (Image.fromarray(RGB).convert("CMYK"), "TIFF", RGB),
        (Image.fromarray(np.dstack([RGB, GREY])), "PNG", RGB),
        (Image.fromarray(GREY), "PNG", GREY_AS_RGB),
        (Image.fromarray(GREY).convert("LA"), "PNG", GREY_AS_RGB),
        (Image.fromarray(GREY).convert("P"), "GIF", GREY_AS_RGB),
        (Image.fromarray(GREY * np.uint16(257)), "PNG", GREY_AS_RGB),
        (Image.fromarray(GREY * np.uint16(257)), "PPM", GREY_AS_RGB),
    ],
    ids=["webp", "cmyk", "rgba", "grey", "grey and alpha", "palette", "16-bit png", "16-bit pgm"],
)
def test_any_kind_named_jpg_gives_the_8_bit_rgb_copy(tmp_path, picture, kind, expected):
    picture.save(tmp_path / "a.jpg", kind, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), expected)
    np.testing.assert_array_equal(read_image(picture), expected)


def test_cmyk_jpeg(tmp_path):
    Image.new("RGB", (8, 8), (200, 100, 50)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg")[4, 4], (200, 100, 50), atol=2)


def test_exif_orientation_is_applied(tmp_path):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg"), upright, atol=2)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg", least_side=16), upright[::2, ::2], atol=2)
    with Image.open(tmp_path / "a.jpg") as picture:
        np.testing.assert_allclose(read_image(picture), upright, atol=2)


def test_arrays_are_converted_to_the_channels_asked_for():
    np.testing.assert_allclose(read_image(RGB, 1)[..., 0], RGB @ (0.299, 0.587, 0.114), atol=0.51)
    np.testing.assert_array_equal(read_image(GREY), GREY_AS_RGB)
    np.testing.assert_array_equal(read_image(np.dstack([RGB, GREY])), RGB)
    assert read_image(RGB[:, :, ::-1]).flags.c_contiguous


def test_a_large_image_is_shrunk_no_further_than_asked(tmp_path):
    Image.new("RGB", (100, 70)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", least_side=20).shape == (23, 33, 3)


@pytest.mark.parametrize("source", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], [RGB]])
def test_what_is_not_an_image_is_refused(source):
    with pytest.raises(DarknetError, match="uint8"):
        read_image(source)


def test_bad_files_are_named(tmp_path):
    Image.fromarray(RGB).resize((90, 60)).save(tmp_path / "good.jpg")
    contents = {
        "empty": b"",
        "cannot decode this file": b"<html>",
        "truncated": (tmp_path / "good.jpg").read_bytes()[:900],
    }
    for cause, content in contents.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(DarknetError, match=rf"a\.jpg: .*{cause}"):
            read_image(tmp_path / "a.jpg")
    with pytest.raises(DarknetError, match=r"b\.jpg: .*No such file"):
        read_image(tmp_path / "b.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(DarknetError, match=f"{images.LIMIT_MEGAPIXELS} megapixels at most"):
        read_image(tmp_path / "a.pgm")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
def test_damaged_files_give_pixels_or_an_error(tmp_path, kind):
    path, rng, refused = tmp_path / "a.jpg", np.random.default_rng(1), 0
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(path, kind, exif=exif)
    content = np.fromfile(path, np.uint8)
    for _ in range(100):
        damaged = content.copy()
        damaged[rng.integers(min(content.size, 200), size=2)] = rng.integers(256, size=2)
        damaged.tofile(path)
        try:
            assert read_image(path).shape[2] == 3
        except DarknetError:
            refused += 1
    assert refused
