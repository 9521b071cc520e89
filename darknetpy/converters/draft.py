"""An editable copy of a model, on which every Darknet conversion works.

Each layer is a `Part` that holds its cfg section, its weights and links to the parts that it reads, so layers can be
added and removed freely. `Draft.rebuild` then renumbers the references and infers the shapes again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknetpy.converters.report import Affects, Change, Report
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Cfg, Line, Section
from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Param, Shape
from darknetpy.layers.base import Layer
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.options import INTEGER, Options, keys_of
from darknetpy.network.model import Model, build_model

Values = Mapping[Param, np.ndarray]

INPUT_KEYS = ("layers", "from")
SHARING_KEYS = ("share_index", "weights_from", "biases_from")
REFERENCE_KEYS = (*INPUT_KEYS, *SHARING_KEYS, "embedding_layer")


@dataclass(eq=False)
class Part:
    """One layer of a draft. Its `layer`, `input` and `shape` date from the last `Draft.rebuild`."""

    section: Section
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by parameter name; never changed in place
    links: dict[str, list["Part"]] = field(default_factory=dict)  # the parts that each reference key names
    origin: int | None = None  # the index of the source layer whose output this one reproduces
    altered: bool = False  # its output is meant to change, so verification skips it and all that depends on it
    kept_anchors: tuple[int, ...] | None = None  # for a head, the anchors that still give the source's boxes
    layer: Layer = field(init=False)
    input: Shape = field(init=False)
    shape: Shape = field(init=False)


def new_part(name: str, near: Part, **keys: object) -> Part:
    """Create a layer. Messages about it point to the line of `near`."""
    section = Section(name, near.section.line, f"[{name}]", [Line("")])
    for key, value in reversed(keys.items()):
        section.lines.insert(0, Line(f"{key}={value}", None, key, str(value)))
    return Part(section)


def route_to(source: Part, near: Part) -> Part:
    return Part(new_part("route", near).section, links={"layers": [source]})


class Editor:
    """Reports changes and errors at their lines in the source cfg."""

    path: Path
    report: Report

    def record(self, section: Section, key: str | None, text: str, affects: Affects) -> None:
        self.report.changes.append(Change(f"[{section.name}] {text}", affects, section.line_of(key)))

    def error(self, section: Section, key: str | None, message: str) -> DarknetError:
        return DarknetError(message, Location(self.path, section.line_of(key)))


class Draft(Editor):
    def __init__(self, model: Model, values: Values, header: Header | None, report: Report) -> None:
        """`header` is None if there is no weights file. `values` are then random, and serve only for verification."""
        cfg = model.cfg.copy()
        self.path, self.preamble, self.net = cfg.path, cfg.preamble, cfg.sections[0]
        self.header, self.report = header, report
        self.weights_differ = False  # whether the source's weights file no longer suits the cfg
        self.parts = [
            Part(section, {param.name: values[param] for param in params}, origin=index)
            for index, (section, params) in enumerate(zip(cfg.sections[1:], model.params, strict=True))
        ]
        self._set_model(model)
        for index, part in enumerate(self.parts):
            part.links = {key: [self.parts[i] for i in found] for key, found in _references(part, index).items()}
            if isinstance(part.layer, AnchoredHead):
                part.kept_anchors = tuple(range(len(part.layer.own_anchors)))

    def cfg(self) -> Cfg:
        return Cfg(self.path, [self.net, *(part.section for part in self.parts)], self.preamble)

    def sections(self) -> list[tuple[str, Section, Options]]:
        """Return the kind, text and parsed options of [net] and of each layer."""
        return [("net", self.net, self.model.options), *((p.layer.kind, p.section, p.layer) for p in self.parts)]

    def values(self) -> Values:
        return {param: self.parts[param.layer].arrays[param.name] for params in self.model.params for param in params}

    def rebuild(self) -> list[Part]:
        """Apply the edits so far. Return the parts whose weights no longer fit, and so were reinitialized."""
        numbers = {part: index for index, part in enumerate(self.parts)}
        for part in self.parts:
            _renumber(part, numbers)
        cfg = self.cfg()
        self._set_model(self.model if cfg == self.model.cfg else build_model(cfg, quiet=True))
        return [part for part, params in zip(self.parts, self.model.params, strict=True) if _refill(part, params)]

    def _set_model(self, model: Model) -> None:
        self.model = model
        inputs = (model.input_shape, *model.shapes)
        for index, part in enumerate(self.parts):
            part.layer, part.input, part.shape = model.layers[index], inputs[index], model.shapes[index]

    def before(self, part: Part) -> Part | None:
        index = self.parts.index(part)
        return self.parts[index - 1] if index else None

    def readers(self, part: Part) -> list[Part]:
        """Return the parts that refer to this one in a key."""
        return [other for other in self.parts if any(part in targets for targets in other.links.values())]

    def insert_before(self, part: Part, *new: Part) -> None:
        index = self.parts.index(part)
        self.parts[index:index] = new
        self.weights_differ |= any(added.arrays for added in new)

    def insert_after(self, part: Part, new: Part) -> None:
        """Insert a layer that takes over the last stage of `part`'s work."""
        self.parts.insert(self.parts.index(part) + 1, new)
        self.redirect(part, new)

    def redirect(self, part: Part, successor: Part) -> None:
        """Make the layers that read `part` read `successor` instead."""
        for other in self.parts:
            for key in other.links.keys() & INPUT_KEYS:
                other.links[key] = [successor if target is part else target for target in other.links[key]]
        successor.origin, part.origin = part.origin, None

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
        """Change a layer's kind. Of its old keys, only `carried` and those that every layer has are kept."""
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

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def needs_training(self, what: str) -> None:
        self.note(f"Must be retrained: {what}.")
        self.weights_differ = True
        if self.header:
            self.header = Header(self.header.version, 0)  # or C Darknet would resume, perhaps past max_batches


def _short(value: str) -> str:
    return value if len(value) <= 80 else f"{value[:77]}..."


def _numbers(section: Section, key: str) -> list[int]:
    items = (section.get(key) or "").replace(",", " ").split()
    return [int(digits) if (digits := INTEGER.findall(item)[0][:12]).strip("+-") else 0 for item in items]


def _references(part: Part, index: int) -> dict[str, list[int]]:
    found = {key: [n + index if n < 0 else n for n in _numbers(part.section, key)] for key in REFERENCE_KEYS}
    return {key: layers for key, layers in found.items() if layers and all(0 <= n < index for n in layers)}


def _renumber(part: Part, numbers: Mapping[Part, int]) -> None:
    """Rewrite a part's references. Absolute layer numbers stay absolute, and all others become relative."""
    for key, targets in part.links.items():
        old = _numbers(part.section, key)
        styles = old if len(old) == len(targets) else [-1] * len(targets)
        new = [numbers[target] - (numbers[part] if n < 0 else 0) for target, n in zip(targets, styles, strict=True)]
        if new != old:
            part.section.set(key, ",".join(map(str, new)))


def _refill(part: Part, params: Iterable[Param]) -> bool:
    """Initialize the arrays that are missing or have the wrong shape. Return whether any old weights were lost."""
    old, part.arrays, lost = part.arrays, {}, False
    for number, param in enumerate(params):
        if param.name in old and old[param.name].shape == param.shape:
            part.arrays[param.name] = old[param.name]
        else:
            part.arrays[param.name] = param.init(np.random.default_rng([param.layer, number]), param.shape)
            lost |= param.name in old
    part.altered |= lost
    return lost
