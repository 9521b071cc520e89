"""XML as a tree whose tags are in lower case, with the line of each element."""

import math
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import MEGABYTE, check_signature

MAX_DEPTH = 100  # levels of elements; Pascal VOC has five

Tree = tuple[Element, dict[Element, int]]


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
        raise DarknetError(f"{path}:1: the XML is not in the encoding that it declares; correct that line") from None


def number(text: str | None) -> float:
    """Returns NaN where the text is no finite number."""
    try:
        value = float(text or "")
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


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
        raise DarknetError(
            "XML entities are never expanded; remove the <!DOCTYPE> block and write the text out",
            Location(path, parser.CurrentLineNumber),
        )

    parser.XmlDeclHandler = lambda version, encoding, standalone: declared.append(encoding or "utf-8")
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(opened.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise DarknetError(
            f"bad XML: {expat.ErrorString(error.code)}; correct it, or export it again as UTF-8",
            Location(path, error.lineno),
        ) from None
    except ValueError:  # Expat leaves multi-byte encodings, such as GBK and Shift_JIS, to its caller.
        if isinstance(content, str):
            raise
        return _parse(path, content.decode(declared[0]))
    return builder.close(), lines
