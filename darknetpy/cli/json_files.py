"""Writing results as JSON, and telling such a file from any other, which must not be replaced."""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from darknetpy.formats.atomic import atomic_write

STANDARD_OUTPUT = "-"
_START_BYTES = 1 << 15  # a long path, in escapes


def _fields(indent: int, *keys: str) -> str:
    return ",\n".join(f'{" " * indent}"{key}": .+' for key in keys)


# JSON has no comment to carry a tag, so our files are known by their first fields, in our order and our layout.
_OUR_STARTS = (
    r"\[\n  \{\n" + _fields(4, "image", "width", "height", "detections") + r"(\n      \{\n {8}\"class_id\"|\n  \})",
    r"\[\n  \{\n" + _fields(4, "image", "frame", "seconds", "width", "height", "detections"),
    r"\{\n" + _fields(2, "map50", "map50_95", "images", "rule"),
    r"\{\n" + _fields(2, "top1", "top5", "images", "classes"),
    r"\{\n" + _fields(2, "images", "boxes", "dropped_boxes", "background_images"),
    r'\{\n  "input": \[[\s\d,]+\],\n' + _fields(2, "classes", "parameters", "flops", "weights_bytes"),
    r'\[\n  \{"image_id": .+, "category_id": .+, "bbox": \[[^]]+\], "score": [^,]+\},?\n',
    r"(\[\]\n)?\Z",  # an empty file, as from mktemp, has nothing to lose
)


def is_our_json(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError:
        return False
    return any(re.match(pattern.encode(), start) for pattern in _OUR_STARTS)


def write_json(target: str, value: object) -> None:
    with _writing(target) as write:
        write(json.dumps(value, indent=2) + "\n")


@contextmanager
def json_list(target: str | None, indent: int | None = 2) -> Iterator[Callable[[object], None]]:
    """Adds items to a list that is written as it grows. Nothing is written before the first."""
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
def _writing(target: str) -> Iterator[Callable[[str], object]]:
    if target == STANDARD_OUTPUT:
        yield sys.stdout.write
        return
    path = Path(target)
    with atomic_write(path.resolve() if path.is_symlink() else path) as file:
        yield lambda text: file.write(text.encode())
