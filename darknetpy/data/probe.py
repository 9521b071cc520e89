"""Reads each image of a dataset once, for all that has to be known about it before training."""

import hashlib
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
from PIL import Image

from darknetpy.data import contrast
from darknetpy.data.image_files import decoding, open_image, orientation_of
from darknetpy.data.images import decode_opened, for_display, is_deep
from darknetpy.data.output_tag import CROP_MARK, tag_in
from darknetpy.data.scan import scan
from darknetpy.errors import UnreadableError

THUMBNAIL_SIDE = 12
_DECODED_SIDE = 4 * THUMBNAIL_SIDE  # A JPEG is decoded much faster at a fraction of its size.
_PACKED = struct.Struct(f"<32s2IB4?{2 * THUMBNAIL_SIDE**2}s")


class Facts(NamedTuple):
    digest: bytes = b""  # the SHA-256 of the file
    width: int = 0  # of the upright image
    height: int = 0
    orientation: int = 1  # EXIF's
    is_deep: bool = False  # it has more than 8 bits per channel
    is_transparent: bool = False
    is_drawn: bool = False  # darknetpy drew on it
    is_crop: bool = False  # darknetpy cut it out of another image
    thumbnail: bytes = bytes(2 * THUMBNAIL_SIDE**2)  # grey float16 pixels with mean 0 and length 1
    error: UnreadableError | None = None


class ImageFacts(dict[Path, Facts]):
    """The facts of the images that have been probed so far."""

    def probe(self, images: Iterable[Path]) -> None:
        paths = [path for path in dict.fromkeys(images) if path not in self]
        answers = scan(f"facts 1, by Pillow {PIL.__version__}", paths, self._examine)
        self.update((path, Facts(*_PACKED.unpack(each))) for path, each in zip(paths, answers, strict=True) if each)

    def _examine(self, path: Path) -> bytes | None:
        """A failure is kept here and not in the cache, because a network drive may work the next time."""
        content = None
        try:
            content = path.read_bytes()
            return _PACKED.pack(*_facts_of(content)[:-1])
        except OSError as error:
            message = f"cannot read the image: {error.strerror}; check the path and the file"
        except UnreadableError as error:
            message = error.message
        digest = hashlib.sha256(os.fsencode(path) if content is None else content).digest()
        self[path] = Facts(digest, error=UnreadableError(message, path))
        return None


def _facts_of(content: bytes) -> Facts:
    with open_image(content) as file, decoding(None):
        orientation, has_many_bits = orientation_of(file), is_deep(file)
        image, size = decode_opened(file, _DECODED_SIDE)
        thumbnail, is_transparent = _thumbnail(image), contrast.is_transparent(image)
    tag = tag_in(content) or ""
    origin = bool(tag) and CROP_MARK not in tag, CROP_MARK in tag
    digest = hashlib.sha256(content).digest()
    return Facts(digest, *size, orientation, has_many_bits, is_transparent, *origin, thumbnail)


def _thumbnail(image: Image.Image | np.ndarray) -> bytes:
    """The dot product of two thumbnails is their correlation. Run folders store some, so keep the method as it is."""
    small = for_display(image, _DECODED_SIDE).convert("F")
    grey = np.frombuffer(small.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes(), np.float32)
    centred = grey - grey.sum() / len(grey)
    return (centred / max(float(centred @ centred) ** 0.5, 1)).astype("<f2").tobytes()
