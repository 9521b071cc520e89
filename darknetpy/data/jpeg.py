"""Repairs a JPEG that lacks only its end marker, as some cameras write them, but not one that is truncated."""

import io
import re

from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
# Dummy scan data. It has all eight restart markers, so a decoder that lacks data reads some, whichever one it expects.
_FILLER = b"".join(bytes(range(254, 0, -3)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
_COEFFICIENTS = 64


def with_end_marker(content: bytes) -> bytes | None:
    """Return the file with its end marker added, or None if pixel data is missing too.

    Given an end marker, libjpeg invents any missing pixels. So the file is complete if extra data changes no pixel.
    """
    content = content.removesuffix(_END[:1])
    if content.endswith(_END):
        return None
    plain, filled = (JpegImageFile(io.BytesIO(content + ending)) for ending in (_END, _FILLER + _END))
    is_complete = _finished_coefficients(content) >= _COEFFICIENTS * len(plain.getbands())
    return content + _END if is_complete and plain.tobytes() == filled.tobytes() else None


def _finished_coefficients(content: bytes) -> int:
    """Count the DCT coefficients that the scans complete. A progressive file cut between scans has too few."""
    frame = max(
        content.rfind(bytes([0xFF, marker, 0])) for marker in (0xC0, 0xC1, 0xC2)
    )  # the last; a thumbnail has one too
    count = 0
    for scan in re.finditer(rb"\xff\xda\x00.([\x01-\x04])", content[frame:], re.DOTALL):
        components = scan[1][0]
        start = frame + scan.end() + 2 * components
        first, last, bits = content[start : start + 3].ljust(3, b"\xff")
        count += components * (last - first + 1) * (bits & 15 == 0)
    return count
