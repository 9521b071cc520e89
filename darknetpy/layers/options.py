"""Parsing a cfg section into a frozen dataclass, whose fields are the section's keys."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from enum import StrEnum
from functools import cache, partial
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Section

T = TypeVar("T")
OptionsT = TypeVar("OptionsT", bound="Options")

FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
INTEGER = re.compile(r"[-+]?\d*", re.ASCII)
MAX_INTEGER = 2**31 - 1
MAX_FLOAT = 3.4e38


class Dialect(StrEnum):
    """The fork of Darknet that a cfg was written for."""

    ALEXEYAB = "alexeyab"
    PJREDDIE = "pjreddie"
    HANK_AI = "hank-ai"


@dataclass(frozen=True)
class Option:
    default: Any
    help: str
    minimum: float | None  # for a list, the limits apply to each item
    maximum: float | None
    choices: tuple[str, ...]
    synonyms: Mapping[str, str]
    key: str | None
    pjreddie: Any


def option(
    default: T,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Iterable[str] = (),
    synonyms: Mapping[str, str] | None = None,
    key: str | None = None,
    pjreddie: T | None = None,
) -> T:
    """Declare a cfg key, as a field of type int, float, bool, str, StrEnum, tuple of numbers or `X | None`.

    `key` is the name in the cfg, if it differs from the field's. `pjreddie` is the default in that dialect.
    `synonyms` maps alternative spellings to `choices`, and the field then holds the choice.
    """
    details = Option(default, help, minimum, maximum, tuple(choices), synonyms or {}, key, pjreddie)
    return field(default=default, metadata={"option": details})


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Options:
    """The base of [net] and every layer. Subclasses become frozen dataclasses, and add to their bases' key lists."""

    ignored: ClassVar[tuple[str, ...]] = ()  # keys that a Darknet fork reads, but that change no result
    refused: ClassVar[Mapping[str, float | None]] = {}  # unimplemented keys, each with its only accepted value
    refused_in_training: ClassVar[Mapping[str, float | None]] = {}  # unimplemented keys that affect only training

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


@dataclass(frozen=True)
class Key:
    field: str
    kind: Any
    option: Option


def _find_keys(cls: type) -> dict[str, Key]:
    """Return the cfg keys of a subclass of `Options`, by name."""
    hints = get_type_hints(cls)
    keys = {}
    for item in fields(cls):
        if details := item.metadata.get("option"):
            kind = hints[item.name]
            kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
            keys[details.key or item.name] = Key(item.name, kind, details)
    return keys


keys_of: Callable[[type], dict[str, Key]] = cache(_find_keys)


def ignored_keys(cls: type[Options]) -> set[str]:
    return {key for base in cls.__mro__ for key in vars(base).get("ignored", ())} - keys_of(cls).keys()


def refused_keys(cls: type[Options], training: bool) -> dict[str, float | None]:
    tables = ("refused", "refused_in_training") if training else ("refused",)
    inherited = (vars(base).get(table, {}) for base in reversed(cls.__mro__) for table in tables)
    return {key: harmless for table in inherited for key, harmless in table.items() if key not in keys_of(cls)}


def check_implemented(cls: type[Options], source: "Source", training: bool) -> None:
    for name, harmless in refused_keys(cls, training).items():
        if (text := source.section.get(name)) and not (FLOAT.fullmatch(text) and float(text) == harmless):
            changes = "training" if training else "the result"
            raise source.error(name, f"{name} changes {changes} and is not implemented; remove the key")


def nearest(word: str, known: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    return by_lower_case[get_close_matches(word[:40].lower(), by_lower_case, n=1, cutoff=0)[0]]


@dataclass(frozen=True)
class Source:
    """A section and the file that it is in, so that a message about a key can give the key's line."""

    path: Path
    section: Section
    warnings: Warnings

    def location(self, key: str | None) -> Location:
        """Return the key's line, or that of the section's header if the key is absent."""
        return Location(self.path, self.section.line_of(key))

    def error(self, key: str | None, message: str) -> DarknetError:
        return DarknetError(message, self.location(key))

    def warn(self, key: str | None, message: str) -> None:
        self.warnings.add(self.section.line_of(key), message)


def parse_options(cls: type[OptionsT], source: Source, dialect: Dialect) -> OptionsT:
    check_implemented(cls, source, training=False)
    _check_keys(cls, source)
    values = {}
    for name, key in keys_of(cls).items():
        if (text := source.section.get(name)) is not None:
            values[key.field] = _value(source, name, key, text)
        elif dialect is Dialect.PJREDDIE and key.option.pjreddie is not None:
            values[key.field] = key.option.pjreddie
    return cls(**values)


def _check_keys(cls: type[Options], source: Source) -> None:
    section, known = source.section, keys_of(cls)
    accepted = {name.lower() for name in (*known, *ignored_keys(cls), *refused_keys(cls, True))}
    first_lines: dict[str, int] = {}
    for entry in section.entries():
        name, line = entry.key or "", entry.number or section.line
        if name not in accepted:
            message = f"[{section.name}] has no key {name[:40]!r}, so it is ignored; the nearest known key is "
            source.warnings.add(line, message, partial(nearest, name, known))
        elif not entry.value:
            source.warnings.add(line, f"{name} has no value, so it is ignored; write {name}=VALUE")
        elif name in first_lines:
            source.warnings.add(line, f"{name} is given twice; line {first_lines[name]} wins, so remove one of them")
        else:
            first_lines[name] = line


def _value(source: Source, name: str, key: Key, text: str) -> Any:
    if get_origin(key.kind) is tuple:
        return tuple(_number(source, name, get_args(key.kind)[0], key.option, i) for i in _items(source, name, text))
    if not issubclass(key.kind, str):
        return _number(source, name, key.kind, key.option, text)
    choices = choices_of(key)
    text = key.option.synonyms.get(text.lower(), text.lower()) if choices else text
    if choices and text not in choices:
        known = nearest(text, (*choices, *key.option.synonyms))
        raise source.error(name, f"unknown {name} {text[:40]!r}; the nearest known name is {known}")
    return key.kind(text)


def choices_of(key: Key) -> tuple[str, ...]:
    is_enum = get_origin(key.kind) is None and issubclass(key.kind, StrEnum)
    return tuple(map(str, key.kind)) if is_enum else key.option.choices


def _items(source: Source, name: str, text: str) -> list[str]:
    items = text.replace(",", " ").split()
    if not items:
        raise source.error(name, f"{name} lists nothing; give numbers with commas between them")
    if any(len(part.split()) != 1 for part in text.split(",")):
        source.warn(name, f"{name} has a missing or stray comma and is read as {len(items)} values; correct the list")
    return items


def _number(source: Source, name: str, kind: type, option: Option, text: str) -> Any:
    """Parse the number that the text starts with, as C's atoi and atof do."""
    if not (match := FLOAT.match(text)):
        raise source.error(name, f"{name} must be a number, not {text[:40]!r}")
    value = written = float(match[0])
    if kind is not float:
        digits = INTEGER.findall(text)[0]
        value = float(digits) if digits.strip("+-") else 0.0
    largest = MAX_FLOAT if kind is float else MAX_INTEGER
    low = -largest if option.minimum is None else option.minimum
    high = largest if option.maximum is None else option.maximum
    if not low <= value <= high:
        limit = f"at least {low:.10g}" if value < low else f"at most {high:.10g}"
        raise source.error(name, f"{name} must be {limit}, not {text[:40]}")
    if match.end() < len(text) or not math.isclose(value, written):
        source.warn(name, f"{name}: {text[:40]!r} is read as {value:.10g}, as in Darknet; write a plain number")
    return kind(value)
