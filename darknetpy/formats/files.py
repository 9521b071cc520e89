"""Reads users' text files, with a clear error for a file that is missing, too large or of the wrong type."""

import io
import os
from pathlib import Path

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.signatures import EXPORT_COMMAND, START_BYTES, misnamed
from darknetpy.system import command_line

MEGABYTE = 1 << 20


def read_text(path: Path, kind: str, limit_mb: int) -> str:
    """Return the file's UTF-8 text, with LF line ends and no byte-order mark. `kind`, such as "cfg", is for errors."""
    try:
        with path.open("rb") as file:
            check_signature(path, file.peek(START_BYTES), f"a {kind} file")
            if os.fstat(file.fileno()).st_size > limit_mb * MEGABYTE:
                raise DarknetError(f"a {kind} file may be {limit_mb} MB at most; check that it is the right file", path)
            with io.TextIOWrapper(file, "utf-8-sig") as decoded:
                text = decoded.read()
    except OSError as error:
        raise DarknetError(f"cannot read the {kind} file: {error.strerror}; check the path", path) from None
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object.count(b"\n", 0, error.start) + 1, kind) from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1, kind)
    return text


def check_signature(path: Path, start: bytes, wanted: str) -> None:
    """Refuse a file whose first bytes show that it is something other than `wanted`, such as "a cfg file"."""
    if mistake := misnamed(start, wanted):
        export = command_line("export", f"model={path}", "format=onnx", program="yolo")
        raise DarknetError(mistake.replace(EXPORT_COMMAND, export), path)


def _not_text(path: Path, line: int, kind: str) -> DarknetError:
    remedy = f"check that it is the {kind} file, and save it as UTF-8"
    return DarknetError(f"this is not UTF-8 text; {remedy}", Location(path, line))
