"""Files of class names, with one name on each line."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import read_text

LIMIT_MB = 4
_CVAT_HEADER = "# label:color_rgb"
_CVAT_LINE = re.compile(r"[^:]+:(?:[\d ]+,[\d ]+,[\d ]+)?:[^:]*:[^:]*")  # name:colour:parts:actions


def read_names(path: Path) -> tuple[str, ...]:
    """Read a plain list of names, CVAT's labelmap.txt or TensorFlow's label_map.pbtxt."""
    text = unicodedata.normalize("NFC", read_text(path, "names", LIMIT_MB))
    lines = [line.strip() for line in text.rstrip().split("\n")]
    entries = [line for line in lines if line and not line.startswith("#")]
    if path.suffix.lower() == ".pbtxt":
        lines = _label_map(text)
    elif _CVAT_HEADER in text or (entries and all(map(_CVAT_LINE.fullmatch, entries))):
        if bad := next((line for line in entries if not _CVAT_LINE.fullmatch(line)), None):
            where = Location(path, lines.index(bad) + 1)
            message = f"{quote(bad)}: a line of CVAT's label map is `name:red,green,blue::`; correct it"
            raise DarknetError(message, where)
        lines = [name for line in entries if (name := line.partition(":")[0].strip()) != "background"]
    names = tuple(line for line in lines if line)
    if not names:
        raise DarknetError("the file holds no class names; write one name on each line", path)
    if blanks := len(lines) - len(names):
        warn(
            f"skipped {blanks} blank line(s), which C Darknet counts as classes; if they are classes, give them names",
            Location(path, lines.index("") + 1),
        )
    return names


def _label_map(text: str) -> list[str]:
    found = {}
    for item in text.split("}"):
        number = re.search(r"\bid\s*:\s*(\d{1,9})", item)
        if number and (name := re.search(r"""\bname\s*:\s*(["'])(.+?)\1""", item)):
            found[int(number[1])] = name[2]
    return [found[number] for number in sorted(found)]


def write_names(path: Path, names: Sequence[str]) -> None:
    # A name taken from a folder may hold a line break, which would shift every later class.
    text = "".join(" ".join(name.splitlines()) + "\n" for name in names)
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))
