"""A model under conversion. Weights and references stay with their layers while layers come and go."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from darknetpy.convert.report import Change, Report
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Cfg, Line, Section
from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Param, Shape
from darknetpy.layers.base import Layer
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.options import INTEGER, keys_of
from darknetpy.network.model import Model, build_model

Affects = Literal["inference", "training", "nothing"]
Values = Mapping[Param, np.ndarray]

INPUT_KEYS = ("layers", "from")
SHARING_KEYS = ("share_index", "weights_from", "biases_from")
REFERENCE_KEYS = (*INPUT_KEYS, *SHARING_KEYS, "embedding_layer")


@dataclass(eq=False)
class Part:
    """One layer. `layer`, `input` and `shape` are as of the draft's last `settle`."""

    section: Section
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by parameter name; replaced, never written into
    links: dict[str, list["Part"]] = field(default_factory=dict)  # by reference key
    origin: int | None = None  # the source's layer that it stands for
    altered: bool = False  # it is meant to compute something else, and so is all that reads it
    slots: tuple[int, ...] | None = None  # those of a head's anchors that still give the source's boxes
    layer: Layer = field(init=False)
    input: Shape = field(init=False)
    shape: Shape = field(init=False)


def new_part(name: str, near: Part, **keys: object) -> Part:
    """Messages about it point to the line of `near`."""
    section = Section(name, near.section.line, f"[{name}]", [Line("")])
    for key, value in reversed(keys.items()):
        section.lines.insert(0, Line(f"{key}={value}", None, key, str(value)))
    return Part(section)


def route_to(source: Part, near: Part) -> Part:
    route = new_part("route", near)
    route.links["layers"] = [source]
    return route


class Draft:
    def __init__(self, model: Model, values: Values, header: Header | None, report: Report) -> None:
        """Without a header there is no weights file, and `values` only serve the proof."""
        cfg = model.cfg.copy()
        self.path, self.preamble, self.net = cfg.path, cfg.preamble, cfg.sections[0]
        self.header, self.report = header, report
        self.weights_differ = False  # whether the source's weights file no longer suits the cfg
        self.parts = [
            Part(section, {param.name: values[param] for param in params}, origin=index)
            for index, (section, params) in enumerate(zip(cfg.sections[1:], model.params, strict=True))
        ]
        self._adopt(model)
        for index, part in enumerate(self.parts):
            part.links = {key: [self.parts[i] for i in found] for key, found in _references(part, index).items()}
            if isinstance(part.layer, AnchoredHead):
                part.slots = tuple(range(len(part.layer.own_anchors)))

    def cfg(self) -> Cfg:
        return Cfg(self.path, [self.net, *(part.section for part in self.parts)], self.preamble)

    def values(self) -> Values:
        return {param: self.parts[param.layer].arrays[param.name] for params in self.model.params for param in params}

    def settle(self) -> list[Part]:
        """Check the edits so far. Returns the parts whose weights no longer fitted, and so start anew."""
        numbers = {part: index for index, part in enumerate(self.parts)}
        for part in self.parts:
            _renumber(part, numbers)
        cfg = self.cfg()
        self._adopt(self.model if cfg == self.model.cfg else build_model(cfg, quiet=True))
        return [part for part, params in zip(self.parts, self.model.params, strict=True) if _refill(part, params)]

    def _adopt(self, model: Model) -> None:
        self.model = model
        inputs = (model.input_shape, *model.shapes)
        for index, part in enumerate(self.parts):
            part.layer, part.input, part.shape = model.layers[index], inputs[index], model.shapes[index]

    def before(self, part: Part) -> Part | None:
        index = self.parts.index(part)
        return self.parts[index - 1] if index else None

    def readers(self, part: Part) -> list[Part]:
        """The parts that name this one in a key."""
        return [other for other in self.parts if any(part in targets for targets in other.links.values())]

    def insert_before(self, part: Part, *new: Part) -> None:
        index = self.parts.index(part)
        self.parts[index:index] = new
        self.weights_differ |= any(added.arrays for added in new)

    def finish_with(self, part: Part, new: Part) -> None:
        """Add a layer that does the last of this one's work."""
        self.parts.insert(self.parts.index(part) + 1, new)
        self.hand_over(part, new)

    def hand_over(self, part: Part, heir: Part) -> None:
        """What `part` gave now comes from `heir`."""
        for other in self.parts:
            for key in other.links.keys() & INPUT_KEYS:
                other.links[key] = [heir if target is part else target for target in other.links[key]]
        heir.origin, part.origin = part.origin, None

    def remove(self, parts: Iterable[Part]) -> None:
        gone = set(parts)
        self.parts = [part for part in self.parts if part not in gone]
        for part in self.parts:
            for key in SHARING_KEYS:
                if gone.intersection(part.links.get(key, ())):
                    self.unshare(part, key)
            if gone.intersection(part.links.get("embedding_layer", ())):
                self.drop(part.section, "embedding_layer", "nothing", "that layer is gone")

    def unshare(self, part: Part, key: str) -> None:
        (owner,) = part.links[key]
        while "share_index" in owner.links:
            (owner,) = owner.links["share_index"]
        for name, array in owner.arrays.items():
            if key == "share_index" or name.endswith("biases") == (key == "biases_from"):
                part.arrays[name] = array
        self.weights_differ = True
        self.drop(part.section, key, "training", "the layer gets its own copy of the weights")

    def rename(self, part: Part, kind: str, keys: Mapping[str, object], carried: Iterable[str]) -> None:
        """Make it another kind of layer. Of its old keys, those of every layer and those in `carried` stay."""
        section, kept = part.section, {None, *keys, *carried, *keys_of(Layer)}
        section.name, section.header = kind, f"[{kind}]"
        for key, value in keys.items():
            section.set(key, str(value))
        section.lines = [line for line in section.lines if line.key in kept]
        part.links = {key: targets for key, targets in part.links.items() if key in kept}

    def set(self, section: Section, key: str, value: object, affects: Affects, reason: str = "") -> None:
        if (old := section.get(key)) != str(value):
            section.set(key, str(value))
            text = f"{key}={_short(str(value))}" + (f", was {_short(old)}" if old else " added")
            self.record(section, key, f"{text}: {reason}" if reason else text, affects)

    def drop(self, section: Section, key: str, affects: Affects, reason: str) -> None:
        if old := section.get(key):
            self.record(section, key, f"{key}={_short(old)} removed: {reason}", affects)
        section.remove(key)
        if key in REFERENCE_KEYS:
            next(part for part in self.parts if part.section is section).links.pop(key, None)

    def record(self, section: Section, key: str | None, text: str, affects: Affects) -> None:
        self.report.changes.append(Change(f"[{section.name}] {text}", affects, section.line_of(key)))

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def refusal(self, section: Section, key: str | None, message: str) -> DarknetError:
        return DarknetError(f"{message}", Location(self.path, section.line_of(key)))

    def needs_training(self, what: str) -> None:
        self.note(f"Must be retrained: {what}.")
        self.weights_differ = True
        if self.header:
            self.header = Header(self.header.version, 0)  # C Darknet would resume, and might stop at once


def _short(value: str) -> str:
    return value if len(value) <= 80 else f"{value[:77]}..."


def _numbers(section: Section, key: str) -> list[int]:
    items = (section.get(key) or "").replace(",", " ").split()
    return [int(digits) if (digits := INTEGER.findall(item)[0][:12]).strip("+-") else 0 for item in items]


def _references(part: Part, index: int) -> dict[str, list[int]]:
    found = {key: [n + index if n < 0 else n for n in _numbers(part.section, key)] for key in REFERENCE_KEYS}
    return {key: layers for key, layers in found.items() if layers and all(0 <= n < index for n in layers)}


def _renumber(part: Part, numbers: Mapping[Part, int]) -> None:
    """A reference that counted from the start still does, and any other counts back."""
    for key, targets in part.links.items():
        old = _numbers(part.section, key)
        styles = old if len(old) == len(targets) else [-1] * len(targets)
        new = [numbers[target] - (numbers[part] if n < 0 else 0) for target, n in zip(targets, styles, strict=True)]
        if new != old:
            part.section.set(key, ",".join(map(str, new)))


def _refill(part: Part, params: Iterable[Param]) -> bool:
    old, part.arrays, lost = part.arrays, {}, False
    for number, param in enumerate(params):
        if param.name in old and old[param.name].shape == param.shape:
            part.arrays[param.name] = old[param.name]
        else:
            part.arrays[param.name] = param.init(np.random.default_rng([param.layer, number]), param.shape)
            lost |= param.name in old
    part.altered |= lost
    return lost
