"""Writes results as JSON, and recognises darknetpy's own JSON files, which are the only ones that it replaces."""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from darknetpy.formats.atomic import atomic_write

STANDARD_OUTPUT = "-"
_START_BYTES = 1 << 15  # enough for a long path with every character escaped


def _fields(indent: int, *keys: str) -> str:
    return ",\n".join(f'{" " * indent}"{key}": .+' for key in keys)


# JSON has no comments to hold a tag, so we recognise our files by the order and indentation of their first keys.
_OUR_STARTS = (
    r"\[\n  \{\n" + _fields(4, "image", "width", "height", "detections") + r"(\n      \{\n {8}\"class_id\"|\n  \})",
    r"\[\n  \{\n" + _fields(4, "image", "frame", "seconds", "width", "height", "detections"),
    r"\{\n" + _fields(2, "map50", "map50_95", "images", "rule"),
    r"\{\n" + _fields(2, "top1", "top5", "images", "classes"),
    r"\{\n" + _fields(2, "images", "boxes", "dropped_boxes", "background_images"),
    r'\{\n  "input": \[[\s\d,]+\],\n' + _fields(2, "classes", "parameters", "flops", "weights_bytes"),
    r'\[\n  \{"image_id": .+, "category_id": .+, "bbox": \[[^]]+\], "score": [^,]+\},?\n',
    r'\{"image": .+, "width": \d+, "height": \d+, "detections": \[',
    r"(\[\]\n)?\Z",  # an empty file, as from mktemp, has nothing to lose
)


def is_our_json(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
            return any(re.match(pattern.encode(), start) for pattern in _OUR_STARTS)
    return False


def write_json(target: str, value: object) -> None:
    with _writing(target) as write:
        write(json.dumps(value, indent=2) + "\n")


@contextmanager
def json_list(target: str | None, indent: int | None = 2) -> Iterator[Callable[[object], None]]:
    """Yield a function that appends an item to a JSON list in `target`. Nothing is written before the first item."""
    with ExitStack() as stack:
        write = None

        def add(item: object) -> None:
            nonlocal write
            if target is None:
                return
            opening = ",\n" if write else "[\n"
            write = write or stack.enter_context(_writing(target))
            write(opening + textwrap.indent(json.dumps(item, indent=indent), "  "))

        yield add
        if write:
            write("\n]\n")


@contextmanager
def json_lines(target: str) -> Iterator[Callable[[object], None]]:
    """Yield a function that writes an item as one line, at once, so that another program can follow the file."""
    with ExitStack() as stack:
        file = sys.stdout if target == STANDARD_OUTPUT else None

        def add(item: object) -> None:
            nonlocal file
            if file is None:
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(Path(target).open("w", encoding="utf-8", newline="\n"))
            print(json.dumps(item), file=file, flush=True)

        yield add


@contextmanager
def _writing(target: str) -> Iterator[Callable[[str], object]]:
    if target == STANDARD_OUTPUT:
        yield sys.stdout.write
        return
    path = Path(target)
    with atomic_write(path.resolve() if path.is_symlink() else path) as file:
        yield lambda text: file.write(text.encode())
