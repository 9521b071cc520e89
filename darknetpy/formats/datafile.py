"""Darknet's .data file, and the image lists that it names."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import read_text

LIMIT_MB = 1
LIST_LIMIT_MB = 512

_READ = ("classes", "train", "valid", "test", "names", "labels")
# These tell Darknet's commands where to write and what to print.
_SETTINGS = ("backup", "results", "eval", "top", "map", "tree", "leaves", "difficult", "saveweights", "savelast")
_ALIASES = {"val": "valid", "validation": "valid"}
_SETTING = re.compile(r"(\w+)\s*[=:](.*)")
_COMMENT = re.compile(r"\s#(\s|$)")


class Entry(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class DataFile:
    classes: int | None
    paths: dict[str, Entry]  # by key: train, valid, test, names, labels
    settings: dict[str, Entry]


def read_data_file(path: Path) -> DataFile:
    entries: dict[str, Entry] = {}
    diagnostics = Diagnostics()
    for line in _lines(path, ".data", LIMIT_MB):
        if line.text[0] in "#;":
            continue
        key, value = _setting(path, line)
        where = Location(path, line.line)
        if key in entries:
            diagnostics.warn(
                "this key is given twice, and the first is used", where, f"{key} (line {entries[key].line})"
            )
        elif key in _READ + _SETTINGS and value:
            entries[key] = Entry(value, line.line)
        elif key not in _READ + _SETTINGS:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key[:20], _READ, n=1))
            diagnostics.warn(f"this key is unknown and is ignored{hint}", where, quote(key))
    diagnostics.report()
    classes = entries.pop("classes", None)
    settings = {key: entries.pop(key) for key in _SETTINGS if key in entries}
    return DataFile(_class_count(path, classes) if classes else None, entries, settings)


def read_list(path: Path) -> list[Entry]:
    return _lines(path, "list", LIST_LIMIT_MB)


def _lines(path: Path, kind: str, limit_mb: int) -> list[Entry]:
    lines = enumerate(read_text(path, kind, limit_mb).split("\n"), 1)
    return [Entry(text, number) for number, line in lines if (text := line.strip())]


def _setting(path: Path, line: Entry) -> tuple[str, str]:
    match = _SETTING.fullmatch(line.text)
    if not match:
        message = f"expected `key = value`, found {quote(line.text)}; give a .data file or a folder of labelled images"
        raise DarknetError(message, Location(path, line.line))
    key = match[1].lower()
    return _ALIASES.get(key, key), _COMMENT.split(match[2])[0].strip()


def _class_count(path: Path, entry: Entry) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", text := entry.text.strip("\"'")):
        message = f"classes must be a whole number from 1 to 999999, not {quote(entry.text)}"
        raise DarknetError(message, Location(path, entry.line))
    return int(text)
