"""Parses and edits a cfg as sections of key=value lines. It keeps comments, order and line numbers."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import read_text

LIMIT_MB = 1
MAX_SECTIONS = 4096


@dataclass(frozen=True)
class Line:
    text: str
    number: int | None = None  # None for a line that was added after parsing
    key: str | None = None  # in lower case; None for a comment or a blank line
    value: str = ""


@dataclass
class Section:
    name: str  # in lower case
    line: int
    header: str
    lines: list[Line] = field(default_factory=list)

    def entries(self) -> list[Line]:
        return [line for line in self.lines if line.key is not None]

    def get(self, key: str) -> str | None:
        """Return the key's first value, as Darknet does. An empty value counts as absent."""
        return next((line.value for line in self._lines_setting(key)), None)

    def line_of(self, key: str | None) -> int:
        """Return the number of the line that sets the key, or else of the section's header."""
        return next((line.number for line in self._lines_setting(key or "")), None) or self.line

    def _lines_setting(self, key: str) -> list[Line]:
        key = key.lower()
        return [line for line in self.lines if line.key == key and line.value]

    def set(self, key: str, text: str) -> None:
        """Set the key, on its existing line or else after the last key, and remove any repeats of it."""
        entry, key = f"{key}={text}", key.lower()
        if not (entry.isprintable() and key.isidentifier()) or "#" in text:
            raise DarknetError(f"{entry!r} cannot be a line of a cfg; give one key=value, with no comment")
        found = [i for i, line in enumerate(self.lines) if line.key == key]
        after_keys = max((i + 1 for i, line in enumerate(self.lines) if line.key is not None), default=0)
        number = self.lines[found[0]].number if found else None
        self.remove(key)
        self.lines.insert(found[0] if found else after_keys, Line(entry, number, key, text.strip()))

    def remove(self, key: str) -> None:
        self.lines = [line for line in self.lines if line.key != key.lower()]


@dataclass
class Cfg:
    path: Path
    sections: list[Section]  # [net] first, so layer n is section n + 1
    preamble: list[str] = field(default_factory=list)

    def text(self) -> str:
        lines = list(self.preamble)
        for section in self.sections:
            lines += [section.header, *(line.text for line in section.lines)]
        return "\n".join(lines) + "\n"

    def copy(self) -> "Cfg":
        sections = [replace(section, lines=list(section.lines)) for section in self.sections]
        return Cfg(self.path, sections, list(self.preamble))


def read_cfg(path: str | Path) -> Cfg:
    return parse_cfg(read_text(Path(path), "cfg", LIMIT_MB), path)


def parse_cfg(text: str, path: str | Path) -> Cfg:
    cfg = parse_sections(text, path)
    check_outline(cfg)
    return cfg


def parse_sections(text: str, path: str | Path) -> Cfg:
    """Parse the sections without checking that they describe a net."""
    cfg = Cfg(Path(path), [])
    for number, raw in enumerate(text.removesuffix("\n").split("\n"), 1):
        where = Location(path, number)
        content = "" if raw.lstrip().startswith(";") else raw.partition("#")[0].strip()
        if not content.replace("\t", " ").isprintable():
            raise DarknetError(f"{content[:60]!r} holds an unprintable character; remove it", where)
        if content.startswith("["):
            if not content.endswith("]"):
                raise DarknetError(f"{content[:60]!r} is not a section header; put [name] on a line of its own", where)
            cfg.sections.append(Section(content[1:-1].strip().lower(), number, raw))
        elif cfg.sections:
            key, _, value = content.partition("=")
            cfg.sections[-1].lines.append(Line(raw, number, key.strip().lower() if content else None, value.strip()))
        elif content:
            raise DarknetError(f"{content[:60]!r} is outside any section; start with [net]", where)
        else:
            cfg.preamble.append(raw)
    return cfg


def check_outline(cfg: Cfg) -> None:
    if not cfg.sections:
        raise DarknetError("the cfg is empty; it needs a [net] section and at least one layer", cfg.path)
    first = cfg.sections[0]
    if first.name not in ("net", "network"):
        update = ", or let `darknetpy convert` update this cfg of 2014" if first.get("width") else ""
        remedy = f"start with a [net] section that gives width, height and channels{update}"
        raise DarknetError(f"the first section is [{first.name}], not [net]; {remedy}", Location(cfg.path, first.line))
    if len(cfg.sections) > MAX_SECTIONS:
        raise DarknetError(f"a cfg may have {MAX_SECTIONS} sections at most; this has {len(cfg.sections)}", cfg.path)
