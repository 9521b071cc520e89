"""Reads images of any common format as upright 8-bit arrays."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile

from darknetpy.data import contrast, image_files
from darknetpy.data.image_files import check_size, decoding, has_deep_colour, load_deep_colour
from darknetpy.data.transforms.pixels import pixels_of
from darknetpy.errors import DarknetError

ImageSource = str | PathLike[str] | bytes | Image.Image | np.ndarray  # Bytes are the content of an image file.
ImageSize = tuple[int, int]  # width, height

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm", ".pnm"}
)
_MODES = {1: "L", 3: "RGB"}


class ImageReader(NamedTuple):
    """A model's settings for reading images. Training and inference share them, so the net sees the same pixels."""

    channels: int = 3
    min_side: int | None = None  # a large image is shrunk by a whole factor, but not below this
    pixel_range: contrast.PixelRange = ()
    blend_alpha: bool = False

    def read(self, source: ImageSource) -> tuple[np.ndarray, ImageSize]:
        """Return contiguous uint8 HWC pixels, and the size of the upright image before any shrinking."""
        image, size = self.read_lazily(source)
        return pixels_of(image), size

    def read_lazily(self, source: ImageSource) -> tuple[np.ndarray | Image.Image, ImageSize]:
        """Read as `read` does, but leave the pixels in Pillow's memory, for a caller that needs only some of them."""
        check_channels(self.channels)
        if isinstance(source, np.ndarray):
            source = self._checked(source)
            if source.dtype == np.uint8 and source.shape[2] == self.channels and self.factor(*source.shape[:2]) == 1:
                return np.ascontiguousarray(source), (source.shape[1], source.shape[0])
        image, size = decode(source, self.min_side, with_deep_colour=bool(self.pixel_range))
        return self.converted_image(image), size

    def factor(self, *sides: int) -> int:
        """Return the integer factor by which an image with these sides is shrunk."""
        return max(min(sides) // self.min_side, 1) if self.min_side else 1

    def _checked(self, array: np.ndarray) -> np.ndarray:
        pixels = array[..., None] if array.ndim == 2 else array
        kind = pixels.dtype.kind
        has_scale = (kind == "u" and pixels.itemsize <= 2) or (kind in "uif" and self.pixel_range)
        if not has_scale or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
            wanted = "uint8 or uint16 (height, width, 1, 3 or 4 channels)"
            raise DarknetError(f"an image array must be {wanted}, not {array.dtype} {array.shape}")
        check_size(None, *pixels.shape[:2])
        return pixels

    def convert(self, image: Image.Image | np.ndarray) -> np.ndarray:
        """Convert a result of `decode` to the model's pixels."""
        return pixels_of(self.converted_image(image))

    def converted_image(self, image: Image.Image | np.ndarray) -> Image.Image:
        if isinstance(image, np.ndarray):
            pixels = image if image.dtype == np.uint8 else contrast.to_eight_bits(image, self.pixel_range)
            image = picture_of(pixels)
        if contrast.is_transparent(image) and (self.blend_alpha or contrast.is_blank_without_alpha(image)):
            image = contrast.on_background(image)
        if image.mode != _MODES[self.channels]:
            image = image.convert(_MODES[self.channels])
        return averaged(image, factor) if (factor := self.factor(*image.size)) > 1 else image


def picture_of(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def averaged(image: Image.Image, factor: int) -> Image.Image:
    """Shrink the image by this factor, with a box filter."""
    return image.resize((max(image.width // factor, 1), max(image.height // factor, 1)), Image.Resampling.BOX)


def is_image_name(name: str) -> bool:
    """Return whether a folder scan includes this file. It skips hidden files, such as macOS's `._a.jpg`."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def check_channels(channels: int) -> None:
    if channels not in _MODES:
        raise DarknetError(f"images have 1 or 3 channels, but the net takes {channels}; set channels=3 in [net]")


def read_image(source: ImageSource, channels: int = 3, *, min_side: int | None = None) -> np.ndarray:
    """Read an image with the default settings."""
    return ImageReader(channels, min_side).read(source)[0]


def read_for_display(source: ImageSource, min_side: int | None = None) -> np.ndarray:
    """Return RGB pixels for display. An image of more than 8 bits is scaled to its own range of values."""
    return pixels_of(picture_for_display(source, min_side))


def picture_for_display(source: ImageSource, min_side: int | None = None) -> Image.Image:
    return for_display(decode(source, min_side)[0], min_side)


def for_display(image: Image.Image | np.ndarray, min_side: int | None = None) -> Image.Image:
    """Convert a result of `decode` as `read_for_display` does."""
    pixel_range = contrast.find_range([image]) if isinstance(image, np.ndarray) and image.dtype != np.uint8 else ()
    return ImageReader(3, min_side, pixel_range, blend_alpha=True).converted_image(image)


def image_size(source: Path | bytes) -> ImageSize:
    """Return the upright width and height, reading only the header."""
    with image_files.open_image(source) as image, decoding(None if isinstance(source, bytes) else source):
        return image_files.upright_size(image)


def is_deep(image: Image.Image) -> bool:
    """Return whether the image has more than 8 bits per channel."""
    return image.mode.startswith(("I", "F")) or has_deep_colour(image)


def decode(
    source: ImageSource, min_side: int | None = None, with_deep_colour: bool = True
) -> tuple[Image.Image | np.ndarray, ImageSize]:
    """Return the upright image and its full size. The image is an HWC array if it has over 8 bits per channel.

    It may be the source itself, so copy it before you change it.
    """
    if isinstance(source, np.ndarray):
        return source[..., None] if source.ndim == 2 else source, (source.shape[1], source.shape[0])
    if isinstance(source, Image.Image):
        check_size(None, *source.size)
        with decoding(None):
            if with_deep_colour and has_deep_colour(source):
                return decode(load_deep_colour(source))
            source.load()
            is_upright = source.getexif().get(ExifTags.Base.Orientation, 1) == 1  # It then needs no copy.
            upright = source if is_upright else ImageOps.exif_transpose(source)
            return _in_plain_mode(upright), upright.size
    if not isinstance(source, str | PathLike | bytes):
        kinds = "a path, an image file's bytes, a PIL image or a uint8 array"
        raise DarknetError(f"an image is {kinds}, not a {type(source).__name__}")
    where = None if isinstance(source, bytes) else source
    with image_files.open_image(source if isinstance(source, bytes) else Path(source)) as image, decoding(where):
        return decode_opened(image, min_side, with_deep_colour)


def decode_opened(
    image: ImageFile, min_side: int | None = None, with_deep_colour: bool = True
) -> tuple[Image.Image | np.ndarray, ImageSize]:
    """Decode an image from `open_image`, as `decode` does."""
    if with_deep_colour and has_deep_colour(image):
        return decode(load_deep_colour(image))
    size = image_files.upright_size(image)
    return _in_plain_mode(image_files.load_upright(image, min_side)), size


def _in_plain_mode(image: Image.Image) -> Image.Image | np.ndarray:
    if is_deep(image):  # Pillow's own conversion would clip the values at 255
        return np.asarray(image)[..., None]
    if image.mode in ("L", "RGB", "RGBA", "YCbCr") and "transparency" not in image.info:
        return image
    return image.convert("RGBA" if image.has_transparency_data else "RGB")
