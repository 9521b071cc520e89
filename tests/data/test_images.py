import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from darknetpy.data.image_files import MAX_MEGAPIXELS
from darknetpy.data.images import image_size, read_image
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
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg", min_side=16), upright[::2, ::2], atol=2)
    with Image.open(tmp_path / "a.jpg") as picture:
        np.testing.assert_allclose(read_image(picture), upright, atol=2)


def test_arrays_are_converted_to_the_channels_asked_for():
    np.testing.assert_allclose(read_image(RGB, 1)[..., 0], RGB @ (0.299, 0.587, 0.114), atol=0.51)
    np.testing.assert_array_equal(read_image(GREY), GREY_AS_RGB)
    np.testing.assert_array_equal(read_image(np.dstack([RGB, GREY])), RGB)
    assert read_image(RGB[:, :, ::-1]).flags.c_contiguous


def test_a_large_image_is_shrunk_no_further_than_asked(tmp_path):
    Image.new("RGB", (100, 70)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png", min_side=20).shape == (23, 33, 3)


@pytest.mark.parametrize("source", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0], [RGB]])
def test_what_is_not_an_image_is_refused(source):
    with pytest.raises(DarknetError, match="uint8"):
        read_image(source)


def test_bad_files_are_named(tmp_path):
    Image.fromarray(RGB).resize((90, 60)).save(tmp_path / "good.jpg")
    contents = {
        "empty": b"",
        "cannot decode this file": b"some words",
        "an HTML page, not an image": b"<html>",
        "HEIC.*convert it to JPEG": b"\0\0\0\x18ftypheic\0\0\0\0",
        "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
        "truncated": (tmp_path / "good.jpg").read_bytes()[:900],
    }
    for cause, content in contents.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(DarknetError, match=rf"a\.jpg: .*{cause}"):
            read_image(tmp_path / "a.jpg")
    with pytest.raises(DarknetError, match=r"b\.jpg: .*No such file"):
        read_image(tmp_path / "b.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(DarknetError, match=f"{MAX_MEGAPIXELS} megapixels at most"):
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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_pillows_own_limit_is_neither_met_nor_changed(tmp_path, monkeypatch, kind):
    Image.fromarray(RGB).save(tmp_path / "a", kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert (read_image(tmp_path / "a").shape, Image.MAX_IMAGE_PIXELS) == (RGB.shape, 10)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / "a").load()


def test_the_photo_of_a_200_megapixel_phone_is_within_the_limit():
    assert read_image(np.zeros((12240, 16320), np.uint8), 1).shape == (12240, 16320, 1)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, options):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)).save(path, **options)
    content, expected = path.read_bytes(), [read_image(path), read_image(path, min_side=6)]
    for missing in (1, 2):
        path.write_bytes(content[:-missing])
        np.testing.assert_array_equal(read_image(path), expected[0])
        np.testing.assert_array_equal(read_image(path, min_side=6), expected[1])
    markers = [index for index in range(len(content) - 8) if content[index] == 255 and content[index + 1] >= 0xC4]
    for length in {*markers[1:], *range(300, len(content) - 8, 37)}:
        path.write_bytes(content[:length])
        with pytest.raises(DarknetError, match="cannot decode"):
            read_image(path)


UPRIGHT_BY_ORIENTATION = {1: GREY, 2: GREY[:, ::-1], 3: GREY[::-1, ::-1], 5: GREY.T, 6: GREY[::-1].T, 8: GREY.T[::-1]}


@pytest.mark.parametrize("place", ["exif", "xmp"])
@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF", "PNG", "PNG with late metadata"])
def test_the_header_and_the_decoder_agree_on_orientation(tmp_path, kind, place):
    for orientation, upright in UPRIGHT_BY_ORIENTATION.items():
        exif, xmp, text = Image.Exif(), f'<x tiff:Orientation="{orientation}"/>', PngImagePlugin.PngInfo()
        exif[0x0112] = orientation
        text.add_itxt("XML:com.adobe.xmp", xmp)
        by_xmp = {"xmp": xmp.encode(), "pnginfo": text, "tiffinfo": {700: xmp.encode()}}
        options = by_xmp if place == "xmp" else {"exif": exif}
        options |= {"quality": 100} if kind == "JPEG" else {"lossless": True}
        Image.fromarray(GREY).save(file := io.BytesIO(), kind.split()[0], **options)
        content = file.getvalue()
        if kind.endswith("metadata"):
            start = content.index(b"IDAT") - 4
            content = content[:33] + content[start:-12] + content[33:start] + content[-12:]
        (tmp_path / "a").write_bytes(content)
        assert image_size(tmp_path / "a") == upright.shape[::-1]
        np.testing.assert_allclose(read_image(tmp_path / "a", 1)[..., 0], upright, atol=2)
