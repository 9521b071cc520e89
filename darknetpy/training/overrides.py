"""Edits of a cfg from the command line: --set net.batch=16."""

from collections.abc import Mapping

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg, Section
from darknetpy.layers.base import LAYERS
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import keys_of, nearest


def apply_overrides(cfg: Cfg, overrides: Mapping[str, object]) -> frozenset[str]:
    """Each name is SECTION.KEY, where SECTION is net, a kind of layer (all of them) or a layer's number.

    Returns the keys that were set in [net].
    """
    for name, value in overrides.items():
        target, _, key = name.partition(".")
        for section in _sections(cfg, name, target.lower()):
            _set(cfg, section, name, key, _text(value))
    return frozenset(name.partition(".")[2] for name in overrides if name.lower().startswith("net."))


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


def _set(cfg: Cfg, section: Section, name: str, key: str, text: str) -> None:
    kind: type | None = NetOptions if section is cfg.sections[0] else LAYERS.get(section.name)
    if kind and key not in keys_of(kind):
        hint = f"the nearest known key is {nearest(key, keys_of(kind))}"
        raise DarknetError(f"--set {name}: [{section.name}] has no key {key!r}; {hint}")
    section.set(key, text)


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value)
