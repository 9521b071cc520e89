"""Overrides of cfg keys from the command line, such as --set net.batch=16."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg, Section
from darknetpy.layers.base import LAYERS
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import keys_of, nearest

PinnedKeys = frozenset[tuple[int, str]]  # (section number, key) for each override; these are never adapted


def apply_overrides(cfg: Cfg, overrides: Mapping[str, object]) -> PinnedKeys:
    """Apply overrides named SECTION.KEY. SECTION is net, a layer's number, or a layer type for all of that type."""
    numbers, pinned = {id(section): number for number, section in enumerate(cfg.sections)}, set()
    for name, value in overrides.items():
        target, _, key = name.partition(".")
        for section in _sections(cfg, name, target.lower()):
            kind: type | None = NetOptions if section is cfg.sections[0] else LAYERS.get(section.name)
            if kind and key not in keys_of(kind):
                hint = f"the nearest known key is {nearest(key, keys_of(kind))}"
                raise DarknetError(f"--set {name}: [{section.name}] has no key {key!r}; {hint}")
            section.set(key, _text(value))
            pinned.add((numbers[id(section)], key))
    return frozenset(pinned)


def net_keys(overrides: Mapping[str, object]) -> frozenset[str]:
    return frozenset(name.partition(".")[2] for name in overrides if name.lower().startswith("net."))


@contextmanager
def naming_overrides(cfg: Cfg, overrides: Mapping[str, object]) -> Iterator[None]:
    """Add the --set flag to an error about its value, which the user would not find in the file."""
    try:
        yield
    except DarknetError as error:
        flags = []
        for name, value in overrides.items():
            target, _, key = name.partition(".")
            lines = [section.line_of(key) for section in _sections(cfg, name, target.lower())]
            if error.path == Path(cfg.path) and error.line in lines:
                flags.append(f"--set {name}={_text(value)}")
        if not flags:
            raise
        raise DarknetError(f"{error.message} (with {' '.join(flags)})", error.where) from None


def _sections(cfg: Cfg, name: str, target: str) -> list[Section]:
    net, *layers = cfg.sections
    if target == "net":
        return [net]
    kind = LAYERS.get(target)
    found = [layer for n, layer in enumerate(layers) if target == str(n) or (kind and LAYERS.get(layer.name) is kind)]
    if not found:
        kinds = ", ".join(dict.fromkeys(["net", *(layer.name for layer in layers)]))
        raise DarknetError(
            f"--set {name}: {cfg.path} has no section {target!r}; write SECTION.KEY=VALUE, "
            f"where SECTION is one of {kinds}, or a layer's number from 0 to {len(layers) - 1}"
        )
    return found


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value)
