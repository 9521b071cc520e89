"""Writes results as JSON, and recognises darknetpy's own JSON files, which are the only ones that it replaces."""

import json
import mmap
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darknetpy.data.output_tag import set_aside
from darknetpy.formats.atomic import atomic_write, writing
from darknetpy.formats.growing import GrowingFile

STANDARD_OUTPUT = "-"
_LIST_END = "\n]\n"
_START_BYTES = 1 << 15  # enough for a long path with every character escaped


def _fields(indent: int, *keys: str) -> str:
    return ",\n".join(f'{" " * indent}"{key}": .+' for key in keys)


_LOG_START = r'\{"image": .+, "width": \d+, "height": \d+, "detections": \[|\{"image": "[^{}\n]{0,999}\Z'  # or cut
_LIVE_START = r'\[\n  \{\n    "image": "(camera \d+"|\w+://)'
# JSON has no comments to hold a tag, so we recognise our files by the order and indentation of their first keys.
_OUR_STARTS = (
    r"\[\n  \{\n" + _fields(4, "image", "width", "height", "detections") + r"(\n      \{\n {8}\"class_id\"|\n  \})",
    r"\[\n  \{\n" + _fields(4, "image", "frame", "seconds", "width", "height", "detections"),
    r"\{\n" + _fields(2, "map50", "map50_95", "images", "rule"),
    r"\{\n" + _fields(2, "split", "images", "models"),
    r"\{\n" + _fields(2, "top1", "top5", "images", "classes"),
    r"\{\n" + _fields(2, "images", "boxes", "dropped_boxes", "background_images"),
    r'\{\n  "input": \[[\s\d,]+\],\n' + _fields(2, "classes", "parameters", "flops", "weights_bytes"),
    r'\[\n  \{"image_id": .+, "category_id": .+, "bbox": \[[^]]+\], "score": [^,]+\},?\n',
    _LOG_START,
    r"(\[\]\n)?\Z",  # an empty file, as from mktemp, has nothing to lose
)


def is_our_json(path: Path) -> bool:
    return _starts_as(path, *_OUR_STARTS)


def _starts_as(path: Path, *patterns: str) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
            return any(re.match(pattern.encode(), start) for pattern in patterns)
    return False


def write_json(target: str, value: object) -> None:
    with _writing(target) as write:
        write(json.dumps(value, indent=2) + "\n")


@contextmanager
def json_list(target: str | None, indent: int | None = 2, grows: bool = False) -> Iterator[Callable[[object], None]]:
    """Yield a function that appends an item to a JSON list in `target`. Nothing is written before the first item.

    A list that `grows` is whole after each item, and is kept if the block fails.
    """
    with ExitStack() as stack:
        write: Callable[[str], object] | None = None

        def add(item: object) -> None:
            nonlocal write
            if target is None:
                return
            opening = ",\n" if write else "[\n"
            write = write or stack.enter_context(_writing_list(target, grows))
            write(opening + textwrap.indent(json.dumps(item, indent=indent), "  "))

        yield add


@contextmanager
def json_lines(target: str) -> Iterator[Callable[[object], None]]:
    """Yield a function that adds an item to a log as one line, at once, so that another program can follow the file."""
    path = Path(target)
    with ExitStack() as stack:
        file: BinaryIO | None = None

        def add(item: object) -> None:
            nonlocal file
            if target == STANDARD_OUTPUT:
                print(json.dumps(item), flush=True)
                return
            with writing(path):
                file = file or stack.enter_context(_open_log(path))
                rest = f"{json.dumps(item)}\n".encode()
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    _drop_cut_line(file)
                    raise

        yield add


def _open_log(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file() and not _starts_as(path, _LOG_START):
        _making_way(_real(path)).write_bytes(b"")
    file = path.open("a+b", buffering=0)
    _drop_cut_line(file)
    return file


def _drop_cut_line(file: BinaryIO) -> None:
    """A kill or a full disk may have cut the last line. One that lacks only its line end gets that."""
    if not file.seek(0, os.SEEK_END):
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        last = content[(start := content.rfind(b"\n") + 1) :]
    if last:
        try:
            json.loads(last)
            file.write(b"\n")
        except (ValueError, OSError):
            file.truncate(start)


def _real(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _making_way(path: Path) -> Path:
    """A log, and the results of a live source, cannot be computed again."""
    if _starts_as(path, _LOG_START, _LIVE_START):
        set_aside(path)
    return path


@contextmanager
def _writing_list(target: str, grows: bool) -> Iterator[Callable[[str], object]]:
    if not grows:
        with _writing(target) as write:
            yield write
            write(_LIST_END)
    elif target == STANDARD_OUTPUT:
        try:
            yield sys.stdout.write
        finally:
            sys.stdout.write(_LIST_END)
    else:
        with GrowingFile(_real(Path(target)), _making_way) as file:
            yield lambda text: file.append(text.encode(), _LIST_END.encode())


@contextmanager
def _writing(target: str) -> Iterator[Callable[[str], object]]:
    if target == STANDARD_OUTPUT:
        yield sys.stdout.write
        return
    with atomic_write(_real(Path(target)), _making_way) as file:
        yield lambda text: file.write(text.encode())
