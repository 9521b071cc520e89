"""Pictures of any common kind, as upright 8-bit arrays."""

import struct
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from darknetpy.errors import DarknetError, UnreadableError

ImageSource = str | PathLike[str] | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pnm"}
)
LIMIT_MEGAPIXELS = 80
# Named, so that Pillow never hands a file to an outside program, as it would for EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_MODES = {1: "L", 3: "RGB"}
_TURNED = (5, 6, 7, 8)
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)  # Pillow raises all of these


def is_image_name(name: str) -> bool:
    """Whether a folder scan takes this file. Hidden files include the `._a.jpg` that macOS leaves in archives."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def check_channels(channels: int) -> None:
    if channels not in _MODES:
        raise DarknetError(f"images have 1 or 3 channels, but the net takes {channels}; set channels=3 in [net]")


def read_image(source: ImageSource, channels: int = 3, *, least_side: int | None = None) -> np.ndarray:
    """Contiguous uint8 (height, width, channels). With `least_side`, a large file may be shrunk, but not below that."""
    check_channels(channels)
    if isinstance(source, np.ndarray):
        return _from_array(source, channels)
    if isinstance(source, Image.Image):
        return _decode(source, "the image", channels, None)
    if not isinstance(source, str | PathLike):
        raise DarknetError(f"an image is a path, a PIL image or a uint8 array, not a {type(source).__name__}")
    with _open(Path(source)) as picture:
        return _decode(picture, str(source), channels, least_side)


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    with _open(path) as picture:
        try:  # a TIFF's size is upright already
            is_turned = "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in _TURNED
        except _DECODER_ERRORS as error:
            raise _undecodable(str(path), error) from None
        return (picture.height, picture.width) if is_turned else picture.size


def _open(path: Path) -> Image.Image:
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise UnreadableError(f"{path}: the image file is empty; replace it or remove it")
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        raise UnreadableError(
            f"{path}: cannot decode this file as an image ({', '.join(_FORMATS)}); replace it or remove it"
        ) from None
    except Image.DecompressionBombError:
        raise _too_large(str(path)) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnreadableError(f"{path}: cannot read the image: {reason}; check the path and the file") from None


def _too_large(name: str) -> UnreadableError:
    return UnreadableError(f"{name}: an image may have {LIMIT_MEGAPIXELS} megapixels at most; scale it down")


def _undecodable(name: str, error: Exception) -> UnreadableError:
    return UnreadableError(f"{name}: cannot decode the image ({error}); replace it or remove it")


def _decode(picture: Image.Image, name: str, channels: int, least_side: int | None) -> np.ndarray:
    if picture.width * picture.height > LIMIT_MEGAPIXELS * 1_000_000:
        raise _too_large(name)
    if 0 in picture.size or picture.mode == "F":
        raise UnreadableError(f"{name}: expected 8-bit or 16-bit pixels; save it as PNG or JPEG")
    try:
        if least_side:
            picture.draft(None, (least_side, least_side))
        picture = _eight_bit(ImageOps.exif_transpose(picture), _MODES[channels])
    except _DECODER_ERRORS as error:
        raise _undecodable(name, error) from None
    if least_side and (factor := min(picture.size) // least_side) > 1:
        picture = picture.resize((picture.width // factor, picture.height // factor), Image.Resampling.BOX)
    return np.asarray(picture).reshape(picture.height, picture.width, channels)


def _eight_bit(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
        picture = Image.fromarray(np.rint(np.asarray(picture).clip(0, 65535) / np.float32(257)).astype(np.uint8))
    elif picture.mode == "P":  # straight to RGB, Pillow warns about a palette's transparency
        picture = picture.convert("RGBA")
    return picture if picture.mode == mode else picture.convert(mode)


def _from_array(array: np.ndarray, channels: int) -> np.ndarray:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise DarknetError(
            f"an image array must be uint8 (height, width, 1, 3 or 4 channels), not {array.dtype} {array.shape}"
        )
    if pixels.shape[0] * pixels.shape[1] > LIMIT_MEGAPIXELS * 1_000_000:
        raise _too_large("the image")
    if pixels.shape[2] == channels:
        return np.ascontiguousarray(pixels)
    return _decode(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), "the image", channels, None)
