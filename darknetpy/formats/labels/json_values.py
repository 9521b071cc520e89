"""Label files in JSON, and the values in them, which may have any type."""

import json
import math
from pathlib import Path
from typing import Any

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import read_text

LIMIT_MB = 1024

Entry = dict[str, Any]


def read_json(path: Path) -> object:
    def without_pixels(entry: Entry) -> Entry:
        entry.pop("segmentation", None)  # nine tenths of COCO's memory
        return entry

    try:
        return json.loads(read_text(path, "JSON", LIMIT_MB), object_hook=without_pixels)
    except json.JSONDecodeError as error:
        raise DarknetError(
            f"bad JSON at column {error.colno}: {error.msg}; correct it or export it again",
            Location(path, error.lineno),
        ) from None
    except (RecursionError, ValueError):
        raise DarknetError("the JSON is nested too deeply, or a number is too long; export it again", path) from None


def numbers(values: object) -> tuple[float, ...]:
    """Returns nothing unless all the values are finite numbers."""
    try:
        found = tuple(map(float, values)) if isinstance(values, list) else ()
    except (TypeError, ValueError, OverflowError):
        return ()
    return found if all(map(math.isfinite, found)) else ()


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    size = numbers([width, height])
    return (size[0], size[1]) if size and min(size) > 0 else None


def field(value: object, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None
