"""Parsing label files in JSON and XML, whose values may have any type. XML tags are put in lower case."""

import json
import math
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import MEGABYTE, check_signature, read_text

TABLE_LIMIT_MB = 1024

Entry = dict[str, Any]
MAX_DEPTH = 100  # levels of elements; Pascal VOC has five
Tree = tuple[Element, dict[Element, int]]


def read_json(path: Path) -> object:
    def without_pixels(entry: Entry) -> Entry:
        entry.pop("segmentation", None)  # Masks would take nine tenths of the memory for COCO.
        return entry

    try:
        return json.loads(read_text(path, "JSON", TABLE_LIMIT_MB), object_hook=without_pixels)
    except json.JSONDecodeError as error:
        message = f"bad JSON at column {error.colno}: {error.msg}; correct it or export it again"
        raise DarknetError(message, Location(path, error.lineno)) from None
    except (RecursionError, ValueError):
        raise DarknetError("the JSON is nested too deeply, or a number is too long; export it again", path) from None


def numbers(values: object) -> tuple[float, ...]:
    """Return a list's values as floats, or an empty tuple unless they are all finite numbers."""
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


def read_xml(path: Path, limit_mb: int) -> Tree:
    try:
        if path.stat().st_size > limit_mb * MEGABYTE:
            raise DarknetError(f"this XML file may be {limit_mb} MB at most; check that it is the right file", path)
        content = path.read_bytes()
        if not content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # Unlike other text, XML may be UTF-16.
            check_signature(path, content, "an XML file")
        return _parse(path, content)
    except OSError as error:
        raise DarknetError(f"cannot read the label file: {error.strerror}; check the path", path) from None
    except (LookupError, ValueError):
        raise DarknetError("the XML is not in the encoding that it declares; correct that", Location(path, 1)) from None


def number(text: str | None) -> float:
    """Parse a finite number, or return NaN."""
    return (numbers([text]) or [math.nan])[0]


def _parse(path: Path, content: bytes | str) -> Tree:
    parser, builder = expat.ParserCreate(), TreeBuilder()
    lines: dict[Element, int] = {}
    opened: list[str] = []
    declared: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        opened.append(tag.lower())
        if len(opened) > MAX_DEPTH:
            where = Location(path, parser.CurrentLineNumber)
            raise DarknetError(f"XML may be nested {MAX_DEPTH} levels deep at most; export it again", where)
        lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

    def refuse_entity(*_: object) -> None:
        message = "XML entities are never expanded; remove the <!DOCTYPE> block and write the text out"
        raise DarknetError(message, Location(path, parser.CurrentLineNumber))

    parser.XmlDeclHandler = lambda version, encoding, standalone: declared.append(encoding or "utf-8")
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(opened.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        message = f"bad XML: {expat.ErrorString(error.code)}; correct it, or export it again as UTF-8"
        raise DarknetError(message, Location(path, error.lineno)) from None
    except ValueError:  # Expat leaves multi-byte encodings, such as GBK and Shift_JIS, to its caller.
        if isinstance(content, str):
            raise
        return _parse(path, content.decode(declared[0]))
    return builder.close(), lines
