"""A cfg while it is being made: sections that refer to each other, and the Caffe blobs that they stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from darknetpy.convert.report import Change
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.graph.graph import Shape

Dims = tuple[int, ...]

# Then a word for each slot of a Caffe solver's history: our parameter's name, or `-` if we have none for it.
SLOTS_COMMENT = "# caffe blobs:"


@dataclass(eq=False)
class Part:
    """A section. A key's value is a number, a word, another part, or a list of one of those."""

    kind: str
    keys: dict[str, Any]
    layers: list[CaffeLayer]  # that it stands for
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by the names of our parameters
    slots: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Blob:
    """One image's share of a Caffe blob: `dims[0]` is 1, unless a Reshape has cut each image into rows."""

    part: Part
    dims: Dims
    held: Shape  # the same values in the same order, as the part gives them
    is_private: bool = True  # only one layer reads it, so that layer may be folded into the part

    @property
    def is_plain(self) -> bool:
        """Whether Caffe's axes are those of NCHW."""
        return self.dims[0] == 1 and len(self.dims) <= 4


def held_shape(dims: Dims) -> Shape:
    c, h, *rest = (*(dims[1:] if dims[0] == 1 else dims), 1, 1)
    return Shape(c, h, prod(rest))


class Draft:
    def __init__(self, batch: int, source: CaffeLayer) -> None:
        self.batch = batch  # as the prototxt declares it
        self.input = Part("empty", {}, [source])  # a section only if a later one refers to it
        self.parts = [self.input]
        self.layer = source  # the one being translated
        self.changes: list[Change] = []

    def note(self, text: str) -> None:
        """A difference that shows only in training."""
        self.changes.append(Change(f"{self.layer}: {text}", "training", self.layer.line))

    def add(self, kind: str, x: Blob, keys: Mapping[str, Any], dims: Dims | None = None) -> Blob:
        """A section that reads `x`, and that keeps its shape unless `dims` are given."""
        if x.part is not self.parts[-1] and kind != "route":
            self.parts.append(Part("route", {"layers": [x.part]}, [self.layer]))
        self.parts.append(Part(kind, dict(keys), [self.layer]))
        return Blob(self.parts[-1], dims or x.dims, held_shape(dims) if dims else x.held)

    def copy(self, x: Blob) -> Blob:
        return self.add("route", x, {"layers": [x.part]})

    def view(self, x: Blob, shape: Shape | None = None) -> Blob:
        """`x` held in this shape, or else in its own."""
        shape = shape or held_shape(x.dims)
        return x if x.held == shape else replace(self.add("reshape", x, {"shape": [0, *shape]}), held=shape)

    def maps(self, x: Blob, rank: int | None = None) -> Blob:
        """`x` for a layer that works on channels."""
        if len(x.dims) != (rank or max(len(x.dims), 2)):
            raise self.layer.error(f"its input has {len(x.dims)} axes, and needs {rank or 2}; put a Reshape before it")
        if x.dims[0] != 1:
            raise self.layer.error("a Reshape before it cuts each image into several; begin that shape with dim: 0")
        return self.view(x)

    def around(self, x: Blob, start: int, end: int) -> tuple[Blob, int, int]:
        """`x` held so that its axes from `start` to before `end` are axes of NCHW, and where those start and end."""
        if x.is_plain and start:
            return self.view(x), start, end
        return self.view(x, Shape(prod(x.dims[:start]), prod(x.dims[start:end]), prod(x.dims[end:]))), 2, 3

    def axis(self, x: Blob, axis: int) -> int:
        if not -len(x.dims) <= axis < len(x.dims):
            raise self.layer.error(f"it names axis {axis}, but its input has {len(x.dims)} axes; correct the axis")
        return axis % len(x.dims)

    def keep_images_apart(self, axis: int) -> None:
        if axis == 0 and self.batch > 1:
            raise self.layer.error("it works across the images of a batch; use axis 1 or more, or a batch of 1")

    def open_part(self, x: Blob, kinds: Sequence[str]) -> Part | None:
        """The part that gives `x`, if it can still take on more work."""
        part = x.part
        is_linear = part.keys.get("activation") == "linear"
        return part if x.is_private and part is self.parts[-1] and part.kind in kinds and is_linear else None

    def sections(self) -> list[Part]:
        """A route cannot name the net's input, so a first section may have to hand it on."""
        values = [value for part in self.parts for value in part.keys.values()]
        is_named = any(self.input in value for value in values if isinstance(value, list))
        return self.parts if is_named or not self.parts[1:] else self.parts[1:]

    def text(self, net_keys: Mapping[str, object]) -> str:
        numbers = {part: number for number, part in enumerate(self.sections())}

        def written(value: object, here: int) -> str:
            if isinstance(value, list):
                return ",".join(written(item, here) for item in value)
            if isinstance(value, Part):
                return str(numbers[value] - here)
            return f"{value + 0:.9g}" if isinstance(value, float) else str(value)

        lines = ["[net]", *(f"{key}={written(value, 0)}" for key, value in net_keys.items())]
        for part, number in numbers.items():
            names = ", ".join(repr(layer.name[:80])[1:-1] for layer in dict.fromkeys(part.layers))
            lines += ["", f"[{part.kind}]", f"# layer {number}: {names}"]
            lines += [" ".join([SLOTS_COMMENT, *part.slots])] if part.arrays else []
            lines += [f"{key}={written(value, number)}" for key, value in part.keys.items()]
        return "\n".join(lines) + "\n"
