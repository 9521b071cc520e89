"""Rewrites a cfg's text so that every fork's parser reads it as darknetpy does. Safe lines stay as they are."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

import numpy as np

from darknetpy.converters.draft import Draft
from darknetpy.converters.forks.vocabulary import KEYS
from darknetpy.formats.cfg import Line, Section
from darknetpy.layers.options import FLOAT, Dialect, Key, Options, keys_of

PLAIN = {int: r"-?\d+", bool: r"-?\d+", float: r"-?(\d+\.?\d*|\.\d+)"}


def decimal(number: Any) -> str:
    """Format a number without an exponent, which hank-ai cannot read."""
    return np.format_float_positional(float(number), trim="-")


def respell(draft: Draft, fork: Dialect) -> None:
    draft.preamble[:] = [_comment(text) for text in draft.preamble]
    for kind, section, options in draft.sections():
        section.lines = list(_lines(draft, fork, kind, section, options))
        header = f"[{kind if section.name == kind.lower() else section.name}]"
        if section.header.strip(" \t") != header:
            if "#" in section.header:
                section.lines.insert(0, Line(section.header[section.header.index("#") :]))
            section.header = header
            draft.record(section, None, "header rewritten plainly, on a line of its own", "nothing")


def _comment(text: str) -> str:
    content = text.strip()
    if content.startswith(";"):
        return f"#{content[1:]}"
    return text if text.strip(" \t") == content else content


def _lines(draft: Draft, fork: Dialect, kind: str, section: Section, options: Options) -> Iterator[Line]:
    names, known, seen = {name.lower(): name for name in KEYS[fork][kind]}, keys_of(type(options)), set()
    for line in section.lines:
        if line.key is None:
            yield Line(_comment(line.text), line.number)
            continue
        name, (entry, mark, comment) = names.get(line.key, line.key), line.text.partition("#")
        if mark:
            yield Line(mark + comment)
        if line.key in seen or not line.value:
            draft.record(section, name, f"a repeated or empty {name} removed: it had no effect", "nothing")
            continue
        seen.add(line.key)
        value = _value(fork, name, known[name], options, line.value) if name in known else _plain(line.value)
        if not mark and re.fullmatch(rf"[ \t]*{re.escape(name)}[ \t]*=[ \t]*{re.escape(value)}[ \t]*", entry):
            yield line
        else:
            yield Line(f"{name}={value}", line.number, line.key, value)
            what = "its comment moved to a line of its own" if mark and value == line.value else "rewritten plainly"
            draft.record(section, name, f"{name}: {what}", "nothing")


def _value(fork: Dialect, name: str, key: Key, options: Options, text: str) -> str:
    value = getattr(options, key.field)
    if get_origin(key.kind) is tuple:
        item = PLAIN[get_args(key.kind)[0]]
        is_plain = re.fullmatch(rf"{item}([ \t]*,[ \t]*{item})*", text, re.ASCII) and text.count(",") + 1 == len(value)
        return text if is_plain else ",".join(map(decimal, value))
    if key.kind in PLAIN:
        if name == "num":  # it may have been raised to cover the mask
            return str(value)
        return text if re.fullmatch(PLAIN[key.kind], text, re.ASCII) else decimal(value)
    if text.lower() in key.option.synonyms:
        return value
    if key.option.choices:
        return "L1" if fork is Dialect.PJREDDIE and text.lower() == "l1" else text.lower()
    return text


def _plain(text: str) -> str:
    return FLOAT.sub(lambda number: decimal(number[0]) if "e" in number[0].lower() else number[0], text)
