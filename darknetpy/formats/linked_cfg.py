"""Writes a cfg from sections that refer to each other as objects, as the imports of other formats build them."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

NEARBY = 10  # A section further back than this is easier to find by its number.


class Linked(Protocol):
    kind: str
    keys: dict[str, Any]  # A value is a number, a word, another section, or a list of these.

    def comments(self, number: int) -> list[str]: ...


def cfg_text(net: Mapping[str, object], sections: Sequence[Linked]) -> str:
    numbers = {id(section): number for number, section in enumerate(sections)}

    def written(value: object, here: int) -> str:
        if isinstance(value, list):
            return ",".join(written(item, here) for item in value)
        if (number := numbers.get(id(value))) is not None:
            return str(number - here if here - number < NEARBY else number)
        return f"{value + 0:.9g}" if isinstance(value, float) else str(value)

    lines = ["[net]", *(f"{key}={written(value, 0)}" for key, value in net.items())]
    for number, section in enumerate(sections):
        lines += ["", f"[{section.kind}]", *section.comments(number)]
        lines += [f"{key}={written(value, number)}" for key, value in section.keys.items()]
    return "\n".join(lines) + "\n"


def layer_comment(number: int, names: Sequence[str]) -> str:
    """The names come from a user's file, so their line breaks are escaped."""
    return f"# layer {number}: {', '.join(repr(name[:80])[1:-1] for name in names)}".rstrip(": ")
