"""IDX files of unsigned bytes, which is MNIST's format. They may be gzipped."""

import gzip
import struct
import zlib
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.files import MEGABYTE, check_signature
from darknetpy.formats.signatures import START_BYTES

LIMIT_MB = 2048  # unpacked
MAX_ITEMS = 5_000_000
_UNSIGNED_BYTES = b"\0\0\x08"
_GZIP = b"\x1f\x8b"


def read_idx(path: Path, ranks: tuple[int, ...]) -> np.ndarray:
    """Read an array whose number of axes is in `ranks`. Gzip is told by content, as browsers unpack but keep .gz."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(_GZIP) else raw
            head = file.read(4)
            if len(head) < 4 or head[:3] != _UNSIGNED_BYTES or head[3] not in ranks:
                check_signature(path, head + file.read(START_BYTES), "an IDX file")
                axes = " or ".join(map(str, ranks))
                raise DarknetError(f"this is not an IDX file of bytes in {axes} dimension(s); download it again", path)
            shape = struct.unpack(f">{head[3]}I", file.read(4 * head[3]))
            _check_size(path, shape)
            data = file.read(prod(shape) + 1)
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile):
        raise DarknetError("the file is cut off or damaged; download it again", path) from None
    except OSError as error:
        raise DarknetError(f"cannot read the IDX file: {error.strerror}; check the path", path) from None
    if len(data) != prod(shape):
        found = "more" if len(data) > prod(shape) else f"{len(data):,}"
        raise DarknetError(f"the header promises {prod(shape):,} bytes, and {found} follow; download it again", path)
    return np.frombuffer(data, np.uint8).reshape(shape)


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if not prod(shape):
        raise DarknetError("the IDX file is empty; replace it", path)
    if prod(shape) > LIMIT_MB * MEGABYTE or shape[0] > MAX_ITEMS:
        raise DarknetError(f"an IDX file may hold {MAX_ITEMS:,} items and {LIMIT_MB} MB at most; use fewer", path)
