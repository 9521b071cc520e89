"""Reads and writes .weights files, which hold a header and then float32 values with no names or shapes."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import check_signature
from darknetpy.formats.signatures import START_BYTES

VALUE = np.dtype("<f4")
VERSION = struct.Struct("<3i")
MAX_HEADER_SIZE = 20
ALEXEYAB_VERSION = (0, 2, 5)
PJREDDIE_VERSION = (0, 2, 0)


@dataclass(frozen=True)
class Header:
    version: tuple[int, int, int] = ALEXEYAB_VERSION
    seen: int = 0  # number of images trained on

    @property
    def is_from_2015(self) -> bool:
        """In a file from 2015, the version fields hold solver settings, and connected weights are transposed."""
        return max(self.version[:2]) > 1000

    @property
    def is_from_alexeyab(self) -> bool:
        return self.version == ALEXEYAB_VERSION

    @property
    def seen_bytes(self) -> int:
        return 8 if not self.is_from_2015 and 10 * self.version[0] + self.version[1] >= 2 else 4

    @property
    def size(self) -> int:
        return VERSION.size + self.seen_bytes

    def after(self, seen: int) -> "Header":
        """Return the header to save after `seen` images. Training upgrades a header whose count has only 32 bits."""
        outdated = seen != self.seen and self.seen_bytes == 4
        return Header(PJREDDIE_VERSION if outdated else self.version, seen)


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    header: Header
    size: int  # bytes, with the header

    def read(self, start: int, count: int) -> np.ndarray:
        """Read `count` values, starting at index `start`."""
        try:
            values = np.fromfile(self.path, VALUE, count, offset=self.header.size + start * VALUE.itemsize)
        except OSError as error:
            raise _unreadable(self.path, error) from None
        if len(values) < count:
            raise DarknetError("the file changed while it was being read; try again", self.path)
        return values


def open_weights(path: Path) -> WeightsFile:
    try:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
        size = path.stat().st_size
    except OSError as error:
        raise _unreadable(path, error) from None
    check_signature(path, start, "a weights file")
    if len(start) >= MAX_HEADER_SIZE and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start):
        raise DarknetError("this is text, not weights; give the cfg first, then the .weights file", path)
    version = VERSION.unpack_from(start.ljust(MAX_HEADER_SIZE, b"\0"))
    end = Header(version).size
    if size < end:
        found = f"holds only {size} bytes, less than a header" if size else "is empty"
        raise DarknetError(f"the weights file {found}; download or save it again", path)
    return WeightsFile(path, Header(version, int.from_bytes(start[VERSION.size : end], "little")), size)


def write_weights(path: Path, header: Header, arrays: Iterable[np.ndarray]) -> None:
    with atomic_write(path) as file:
        file.write(VERSION.pack(*header.version) + header.seen.to_bytes(header.seen_bytes, "little"))
        for array in arrays:
            file.write(np.ascontiguousarray(array, VALUE).data)


def _unreadable(path: Path, error: OSError) -> DarknetError:
    return DarknetError(f"cannot read the weights file: {error.strerror}; check the path", path)
