"""Class names, one a line."""

from collections.abc import Sequence
from pathlib import Path

from darknetpy.errors import DarknetError, log, place
from darknetpy.formats.files import read_text, replacing

LIMIT_MB = 4


def read_names(path: Path) -> tuple[str, ...]:
    lines = [line.strip() for line in read_text(path, "names", LIMIT_MB).rstrip().split("\n")]
    names = tuple(line for line in lines if line)
    if not names:
        raise DarknetError(f"{path}: the file holds no class names; write one name on each line")
    if blanks := len(lines) - len(names):
        log.warning(
            f"{place(path, lines.index('') + 1)}: skipped {blanks} blank line(s), which C Darknet counts as classes; "
            "if they are classes, give them names"
        )
    return names


def write_names(path: Path, names: Sequence[str]) -> None:
    # A name taken from a folder may hold a line break, which would shift every later class.
    text = "".join(" ".join(name.splitlines()) + "\n" for name in names)
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
