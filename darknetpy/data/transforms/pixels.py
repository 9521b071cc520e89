"""Copies a Pillow image into an array without holding the GIL, so that the loader's threads run side by side."""

import ctypes
from typing import ClassVar

import numpy as np
from PIL import Image

from darknetpy.jit.kernel import kernel
from darknetpy.jit.kinds import Bytes

_MIN_PIXELS = 1 << 17  # For fewer, Pillow's own copy is over before another thread could take the GIL.
_MIN_SPARSE_PIXELS, _MAX_SPARSE_SHARE = 4 << 20, 0.6  # Otherwise, copying all rows at once is faster.
_ROUNDING = 0.05  # rows; far more than float32 moves a position
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowArray(ctypes.Structure):
    """The start of the struct in Arrow's C data interface, which is frozen."""

    _fields_: ClassVar = [
        *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    ]


def pixels_of(image: Image.Image | np.ndarray) -> np.ndarray:
    """Return the pixels of an RGB or grey image as uint8 HWC. An array is returned as it is."""
    if isinstance(image, np.ndarray):
        return image
    count = image.width * image.height
    # Pillow keeps four bytes for each RGB pixel. It exports only an image of its own, in one block with unpadded rows.
    is_exportable = count + image.width <= Image.core.get_block_size() // 4 and Image.core.get_alignment() <= 4
    if image.mode != "RGB" or image.readonly or count < _MIN_PIXELS or not is_exportable:
        return np.asarray(image).reshape(image.height, image.width, -1)
    _, capsule = image.__arrow_c_array__()
    values = _ArrowArray.from_address(_ArrowArray.from_address(_capsule_pointer(capsule, b"arrow_array")).children[0])
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    _drop_padding.run(1, values.buffers[1], pixels, count)
    return pixels


def rows_of(image: Image.Image, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels of the rows around these positions, and each row's index among them; or all, and None."""
    if image.width * image.height < _MIN_SPARSE_PIXELS:
        return pixels_of(image), None
    is_read = np.zeros(image.height, bool)
    for shift in (-_ROUNDING, _ROUNDING, 1 + _ROUNDING):
        is_read[(positions.clip(0) + shift).clip(0, image.height - 1).astype(np.intp)] = True
    if is_read.mean() > _MAX_SPARSE_SHARE:
        return pixels_of(image), None
    places = is_read.cumsum() - 1
    pixels = np.empty((is_read.sum(), image.width, len(image.getbands())), np.uint8)
    for top, bottom in np.flatnonzero(np.diff(is_read, prepend=False, append=False)).reshape(-1, 2).tolist():
        strip = np.frombuffer(image.crop((0, top, image.width, bottom)).tobytes(), np.uint8)
        pixels[places[top] :].reshape(-1)[: len(strip)] = strip
    return pixels, places


@kernel
def _drop_padding(job: int, padded: Bytes, pixels: Bytes, count: int) -> None:
    for i in range(count):
        red, green, blue = padded[4 * i], padded[4 * i + 1], padded[4 * i + 2]
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = red, green, blue
