"""Reads an image file that holds several pictures: an animated GIF, WebP or PNG, or the pages of a TIFF."""

import os
from collections.abc import Generator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import count, takewhile
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.data.image_files import decoding, open_image
from darknetpy.data.images import decode
from darknetpy.data.video import DamagedError, Frame, Video
from darknetpy.errors import UnreadableError, warn

_DEFAULT_MILLISECONDS = 100  # Browsers show a frame that states no time for this long.
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101


def has_frames(source: Path | bytes) -> bool:
    """A JPEG's second picture is a preview or a depth map, so it is no frame."""
    with suppress(UnreadableError), open_image(source) as image:
        with suppress(UnreadableError), decoding(None):
            if image.format != "TIFF":
                return image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False)
            return any(_is_picture(image) for _ in takewhile(partial(_seek, image), count(1)))
        return True  # What follows the first picture is damaged, and reading it will say so.
    return False


def warn_of_frames(source: object) -> None:
    """Say so if a function that takes one picture is given a file of several."""
    if isinstance(source, str | PathLike) and os.path.isfile(source) and has_frames(Path(source)):  # noqa: PTH113
        warn("only the first of its frames is read; `detect`, `detector demo` and `net.stream` read them all", source)


def _seek(image: Image.Image, number: int) -> bool:
    """Return False after the last frame. A GIF and a TIFF state no number of frames."""
    try:
        image.seek(number)
    except EOFError:
        if image.format in ("GIF", "TIFF") or number >= getattr(image, "n_frames", 0):
            return False
        raise
    return True


def _is_picture(image: Image.Image) -> bool:
    return not (image.tell() and getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK)


class Animation(Video):
    """An image file, or its content, as a video. A photo is one frame."""

    def __init__(self, path: Path | str | None, source: Path | bytes) -> None:
        self.path, self.source, self.rate, self.length = path, source, Fraction(25), 0
        with open_image(source) as image:
            self.has_pages = image.format == "TIFF"

    def frames(self) -> Generator[Frame, None, None]:
        milliseconds, is_still = 0.0, not has_frames(self.source)
        with open_image(self.source) as image:
            for number in range(1) if is_still else count():
                try:
                    with decoding(self.path):
                        if not _seek(image, number):
                            return
                        if not _is_picture(image):
                            continue
                        pixels = np.atleast_3d(np.asarray(decode(image, with_deep_colour=False)[0]))
                except UnreadableError as error:
                    if not number:
                        raise UnreadableError(error.message, self.path) from None
                    cause = f"frame {number} is damaged or cut short, so only those before it were read"
                    raise DamagedError(f"{cause}; copy or export the file again", self.path) from None
                yield Frame(pixels, milliseconds / 1000)
                milliseconds += image.info.get("duration") or _DEFAULT_MILLISECONDS
