"""Reads and writes dumps: folders of raw little-endian float32 files, with a manifest that gives their shapes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.atomic import WriteError
from darknetpy.formats.files import check_signature, read_text
from darknetpy.formats.signatures import START_BYTES

VERSION = 1
MANIFEST = "manifest.json"
INPUT = "input.f32"
FLOAT = np.dtype("<f4")
LIMIT_MB = 64
MAX_AXES = 32
_PLAIN_NAME = re.compile(r"\w[\w .-]*")  # a manifest cannot point outside its folder
_NOT_RAW = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".npz", ".pt", ".pth", ".jpg", ".jpeg", ".png")


class Entry(NamedTuple):
    file: str
    shape: tuple[int, ...]
    layer: int | None = None
    section: str | None = None


def count_values(path: Path) -> int:
    """Return the number of float32 values in a raw file."""
    if not path.is_file():
        raise DarknetError("there is no file here; check the path", path)
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        raise DarknetError("this .npy file has a header; write it with array.astype('<f4').tofile(path)", path)
    size = path.stat().st_size
    if size % FLOAT.itemsize or path.suffix.lower() in _NOT_RAW:  # valid floats can match a signature by chance
        check_signature(path, start, "raw float32")
    if not size or size % FLOAT.itemsize:
        raise DarknetError(f"{size:,} bytes are not a list of float32 values; check that the file is whole", path)
    return size // FLOAT.itemsize


def check_whole(folder: Path, entry: Entry) -> None:
    path = folder / entry.file
    if (count := count_values(path)) != prod(entry.shape):
        raise DarknetError(f"it holds {count:,} values, but {MANIFEST} says {entry.shape}; dump it again", path)


def read_manifest(folder: Path) -> dict[str, Entry]:
    """Return the dump's entries by file name, in the order in which the tensors were computed."""
    path = folder / MANIFEST
    if not path.exists():
        raise DarknetError(f"this folder holds no {MANIFEST}; give a folder that `darknetpy dump` wrote", folder)
    try:
        manifest = json.loads(read_text(path, "manifest", LIMIT_MB))
    except (ValueError, RecursionError) as error:
        where, cause = Location(path, getattr(error, "lineno", None)), getattr(error, "msg", "too deep or too long")
        raise DarknetError(f"this is not JSON ({cause}); dump it again", where) from None
    match manifest:
        case {"version": int(version)} if version > VERSION:
            raise DarknetError(f"this dump has version {version}, and we read {VERSION}; upgrade darknetpy", path)
        case {"version": 1, "tensors": [_, *_] as tensors}:
            entries = {entry.file: entry for entry in (_entry(path, fields) for fields in tensors)}
            if len(entries) < len(tensors):
                raise DarknetError("a file is listed twice; list each once", path)
            return entries
    raise DarknetError(f'a manifest needs "version": {VERSION} and a list of "tensors"; dump it again', path)


def _entry(path: Path, fields: Any) -> Entry:
    match fields:
        case {"file": str(file), "shape": [_, *_] as shape} if (
            _PLAIN_NAME.fullmatch(file)
            and len(shape) <= MAX_AXES
            and all(type(side) is int and side > 0 for side in shape)
        ):
            return Entry(file, tuple(shape), fields.get("layer"), fields.get("section"))
    found = quote(json.dumps(fields))
    raise DarknetError(f'found {found}; a tensor needs a "file" in this folder and a "shape" of sizes', path)


class Writer:
    """Writes a dump's files, never over an existing one, and lists them for clean-up."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: list[str] = []

    def write(self, name: str, values: np.ndarray) -> None:
        self._create(name, np.ascontiguousarray(values, FLOAT).data)

    def finish(self, entries: Sequence[Entry], **facts: object) -> None:
        tensors = [{key: value for key, value in entry._asdict().items() if value is not None} for entry in entries]
        self._create(MANIFEST, f"{json.dumps({'version': VERSION, **facts, 'tensors': tensors}, indent=2)}\n".encode())

    def _create(self, name: str, data: bytes | memoryview) -> None:
        with (self.folder / name).open("xb") as file:
            self.written.append(name)
            file.write(data)


@contextmanager
def new_dump(folder: Path) -> Iterator[Writer]:
    """Yield a Writer for a new or empty folder. If the block fails, remove what was written."""
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise DarknetError("this exists and is not an empty folder; give --out a new one", folder)
    writer = Writer(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield writer
    except BaseException as error:
        with suppress(OSError):
            for name in writer.written:
                (folder / name).unlink()
            if not existed:
                folder.rmdir()
        if isinstance(error, OSError):
            raise WriteError(folder, error.strerror) from None
        raise
