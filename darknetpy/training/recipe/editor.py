"""The one editor of a run's cfg. It notes each change, and leaves alone the keys that the user pinned with --set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg, Section
from darknetpy.layers.base import LAYERS
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import keys_of, nearest
from darknetpy.network.model import Model, build_model

NET = 0  # the number of the [net] section; layer N is section N + 1


class CfgEditor:
    def __init__(self, cfg: Cfg, dialect: str | None = None) -> None:
        self.cfg, self.dialect = cfg, dialect
        self.notes: list[str] = []
        self.pinned = set[tuple[int, str]]()  # section numbers and keys
        self._built: tuple[str, Model] | None = None

    @property
    def model(self) -> Model:
        """The model of the cfg as it now stands. Later edits do not change it."""
        text = self.cfg.text()
        if not self._built or self._built[0] != text:
            self._built = text, build_model(self.cfg.copy(), self.dialect, quiet=True)
        return self._built[1]

    @property
    def pinned_net(self) -> frozenset[str]:
        return frozenset(key for section, key in self.pinned if section == NET)

    def get(self, key: str, section: int = NET) -> str | None:
        return self.cfg.sections[section].get(key)

    def override(self, overrides: Mapping[str, object]) -> None:
        """Set and pin keys named SECTION.KEY. SECTION is net, a layer's number, or a type for all such layers."""
        numbers = {id(section): number for number, section in enumerate(self.cfg.sections)}
        for name, value in overrides.items():
            target, _, key = name.partition(".")
            for section in _sections(self.cfg, name, target.lower()):
                kind: type | None = NetOptions if numbers[id(section)] == NET else LAYERS.get(section.name)
                if kind and key not in keys_of(kind):
                    hint = f"the nearest known key is {nearest(key, keys_of(kind))}"
                    raise DarknetError(f"--set {name}: [{section.name}] has no key {key!r}; {hint}")
                section.set(key, _text(value))
                self.pinned.add((numbers[id(section)], key))

    def set(self, key: str, value: object, reason: str = "", section: int = NET, *, is_needed: bool = False) -> None:
        """Change one key. Even a pinned key gives way to a change that `is_needed` for the net to train at all."""
        own, old = self.cfg.sections[section], self.get(key, section)
        if old != str(value) and (is_needed or (section, key) not in self.pinned):
            own.set(key, str(value))
            note = f"line {own.line_of(key)}: [{own.name}] {key}={value}" + (f", was {old}" if old else "")
            self.notes.append(f"{note} ({reason})" if reason else note)

    def set_recipe(self, settings: Mapping[str, object], section: int = NET) -> None:
        """Change the keys of the fast recipe, with one note for them all. A value of None removes the key."""
        own, written = self.cfg.sections[section], []
        for key, value in settings.items():
            if (section, key) in self.pinned or own.get(key) == str(value):
                continue
            if value is None:
                own.remove(key)
                continue
            own.set(key, str(value))
            if key not in ("max_batches", "burn_in"):  # the schedule gets a note of its own
                written.append(f"{key}={value}")
        if written:
            self.notes.append(f"line {own.line}: [{own.name}] {' '.join(written)} (the fast recipe)")

    def remove(self, key: str, reason: str, section: int) -> None:
        if (own := self.cfg.sections[section]).get(key):
            self.notes.append(f"line {own.line_of(key)}: [{own.name}] {key} removed ({reason})")
            own.remove(key)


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
