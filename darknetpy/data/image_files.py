"""Identifies an image file by its content, decodes it with its EXIF orientation applied, and explains failures."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import numpy as np
from PIL import (
    AvifImagePlugin,
    ExifTags,
    Image,
    ImageOps,
    JpegImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)
from PIL.ImageFile import ImageFile

from darknetpy.data.jpeg import with_end_marker
from darknetpy.errors import UnreadableError, Where
from darknetpy.formats.signatures import START_BYTES, misnamed

MAX_MEGAPIXELS = 250

# Only these formats are tried, so that Pillow never runs an external program on a file, as it would for EPS.
_FORMATS = (
    "JPEG",
    "PNG",
    "BMP",
    WebPImagePlugin.WebPImageFile.format,
    "TIFF",
    "GIF",
    AvifImagePlugin.AvifImageFile.format,
    "PPM",
)
_READ_BYTES = 1 << 20  # Between reads, a decoder waits for the GIL, which the loader's other threads may hold.
TRANSPOSED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_DECODER_ERRORS = (SyntaxError, IndexError, TypeError, struct.error, OSError, ValueError, EOFError, RuntimeError)
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def _check_for_pillow(size: tuple[int, int], **options: bool) -> None:
    """Apply our limit on the size while we decode, and leave Pillow's to the rest of the program.

    Pillow's is too low for some phone photos. It is process-wide, and its plugins have no other way around it.
    """
    if (being_decoded := _being_decoded.get(None)) is None:
        _pillows_check(size, **options)
    elif size[0] * size[1]:
        check_size(*being_decoded, *size)


_being_decoded = ContextVar[tuple[Where | None]]("being_decoded")
_pillows_check, Image._decompression_bomb_check = Image._decompression_bomb_check, _check_for_pillow


@contextmanager
def decoding(where: Where | None) -> Iterator[None]:
    """Turn the many exceptions that Pillow raises for a damaged file into UnreadableError."""
    token = _being_decoded.set((where,))
    try:
        yield
    except _DECODER_ERRORS as error:
        raise UnreadableError(f"cannot decode the image ({error}); replace it or remove it", where) from None
    finally:
        _being_decoded.reset(token)


@contextmanager
def open_image(source: Path | bytes) -> Iterator[ImageFile]:
    """Open an image file, or the content of one, reading only its header."""
    path = None if isinstance(source, bytes) else source
    try:
        file: IO[bytes] = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnreadableError(f"cannot read the image: {reason}; check the path and the file", path) from None
    with file:
        with decoding(path):
            stream = file if file.seekable() else io.BytesIO(file.read())
            start, image = stream.read(START_BYTES), _identify(stream)
        if not start:
            raise UnreadableError("the image file is empty; replace it or remove it", path)
        if image is None:
            unknown = f"cannot decode this file as an image ({', '.join(_FORMATS)}); replace it or remove it"
            raise UnreadableError(misnamed(start, "an image") or unknown, path)
        yield image


def check_size(where: Where | None, width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 1_000_000:
        raise UnreadableError(f"an image may have {MAX_MEGAPIXELS} megapixels at most; scale it down", where)
    if not width * height:
        raise UnreadableError("the image has no pixels; replace it or remove it", where)


def upright_size(image: ImageFile) -> tuple[int, int]:
    """Return the width and height after the EXIF orientation is applied."""
    width, height = _stored_size(image)
    return (height, width) if orientation_of(image) in TRANSPOSED else (width, height)


def orientation_of(image: ImageFile) -> int:
    """Return the EXIF orientation, from 1 to 8. An image that is stored upright has 1."""
    # A PNG's own getexif would decode every pixel, in case metadata follows them.
    is_header_enough = image.format == "PNG" and not _has_late_metadata(image)
    value = (Image.Image.getexif(image) if is_header_enough else image.getexif()).get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def load_upright(image: ImageFile, min_side: int | None = None) -> Image.Image:
    """Decode an image from `open_image`. With `min_side`, a JPEG may be decoded smaller, but not below that."""
    file = image.fp
    image.decodermaxblock = _READ_BYTES
    if min_side:
        image.draft(None, (min_side, min_side))
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except OSError:
        if not (file and isinstance(image, JpegImagePlugin.JpegImageFile)):
            raise
        file.seek(0)
        if not (repaired := with_end_marker(file.read())):
            raise
        return load_upright(JpegImagePlugin.JpegImageFile(io.BytesIO(repaired)), min_side)
    return image


def has_deep_colour(image: Image.Image) -> bool:
    """Return whether this is a 16-bit colour file, not yet decoded. Pillow would keep only its high bytes."""
    tiles = getattr(image, "tile", None)
    return bool(tiles and _raw_mode(tiles[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16"))


def load_deep_colour(image: Image.Image) -> np.ndarray:
    """Return upright uint16 pixels. The low bytes come from decoding again with the byte order swapped."""
    halves = []
    for is_low in (False, True):
        if not (isinstance(image, ImageFile) and image.fp and (half := _identify(image.fp))):
            raise ValueError("its file is closed")
        if is_low:
            half.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in half.tile]
        halves.append(np.asarray(load_upright(half), np.uint16))
    return np.asarray(halves[0] << 8 | halves[1])


def _identify(file: IO[bytes]) -> ImageFile | None:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        return None


def _stored_size(image: ImageFile) -> tuple[int, int]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # its `size` follows an EXIF orientation, but not XMP's
        return image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
    return image.size


def _has_late_metadata(png: ImageFile) -> bool:
    if not (png.fp and png.tile):
        return False
    png.fp.seek(png.tile[0].offset - 8)
    while len(header := png.fp.read(8)) == 8 and header.endswith(b"IDAT"):
        png.fp.seek(int.from_bytes(header[:4]) + 4, os.SEEK_CUR)
    return not header.endswith(b"IEND")


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _in_other_byte_order(arguments: object) -> str | tuple[object, ...]:
    mode = _raw_mode(arguments)
    other = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
