"""Telling a JPEG that lacks only its end marker, as some cameras write them, from one that was cut short."""

import io
import re

from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
# A decoder that still wants data reads some of this, whichever restart marker it waits for.
_FILLER = b"".join(bytes(range(254, 0, -3)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
_COEFFICIENTS = 64


def with_end_marker(content: bytes) -> bytes | None:
    """The whole file, or None if pixels are missing too.

    Given an end marker, libjpeg makes up whatever is missing. So the file is whole if more data would change nothing.
    """
    content = content.removesuffix(_END[:1])
    if content.endswith(_END):
        return None
    plain, filled = (JpegImageFile(io.BytesIO(content + ending)) for ending in (_END, _FILLER + _END))
    is_whole = _finished_coefficients(content) >= _COEFFICIENTS * len(plain.getbands())
    return content + _END if is_whole and plain.tobytes() == filled.tobytes() else None


def _finished_coefficients(content: bytes) -> int:
    """How many the scans bring to their last bit. A progressive file that is cut between two scans has too few."""
    frame = max(content.rfind(bytes([0xFF, marker, 0])) for marker in (0xC0, 0xC1, 0xC2))  # a thumbnail's comes before
    count = 0
    for scan in re.finditer(rb"\xff\xda\x00.([\x01-\x04])", content[frame:], re.DOTALL):
        components = scan[1][0]
        start = frame + scan.end() + 2 * components
        first, last, bits = content[start : start + 3].ljust(3, b"\xff")
        count += components * (last - first + 1) * (bits & 15 == 0)
    return count
