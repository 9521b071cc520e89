"""The cfg that an import builds: sections that refer to each other, and the Caffe blobs that they produce.

A Caffe blob has any number of axes, but a Darknet layer's output is always NCHW. So a `Blob` records both shapes, and
a [reshape] is added only where a layer needs the values in another NCHW shape.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from darknetpy.converters.report import Change
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.linked_cfg import layer_comment
from darknetpy.graph.graph import Shape

Dims = tuple[int, ...]

# A word follows for each blob in Caffe's optimizer state: our parameter's name, or `-` if we have no such parameter.
SLOTS_COMMENT = "# caffe blobs:"


@dataclass(eq=False)
class Part:
    """One section. A key's value is a number, a word, another part, or a list of these."""

    kind: str
    keys: dict[str, Any]
    layers: list[CaffeLayer]  # the Caffe layers that it implements
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by the names of our parameters
    slots: list[str] = field(default_factory=list)  # the words after SLOTS_COMMENT

    def comments(self, number: int) -> list[str]:
        slots = [" ".join([SLOTS_COMMENT, *self.slots])] if self.arrays else []
        return [layer_comment(number, [layer.name for layer in dict.fromkeys(self.layers)]), *slots]


@dataclass(frozen=True)
class Blob:
    """A Caffe blob for one image. `dims[0]` is 1, unless a Reshape has split each image into several rows."""

    part: Part
    dims: Dims
    nchw: Shape  # the part's output shape, which holds the same values in the same order
    is_exclusive: bool = True  # only one layer reads it, so that layer may be fused into the part

    @property
    def is_plain(self) -> bool:
        """Return whether Caffe's axes are those of NCHW."""
        return self.dims[0] == 1 and len(self.dims) <= 4


def nchw_shape(dims: Dims) -> Shape:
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
        """Report a difference that affects only training."""
        self.changes.append(Change(f"{self.layer}: {text}", "training", self.layer.line))

    def add(self, kind: str, x: Blob, keys: Mapping[str, Any], dims: Dims | None = None) -> Blob:
        """Add a section that reads `x`. Its output has the shape of `x`, unless `dims` is given."""
        if x.part is not self.parts[-1] and kind != "route":
            self.parts.append(Part("route", {"layers": [x.part]}, [self.layer]))
        self.parts.append(Part(kind, dict(keys), [self.layer]))
        return Blob(self.parts[-1], dims or x.dims, nchw_shape(dims) if dims else x.nchw)

    def copy(self, x: Blob) -> Blob:
        return self.add("route", x, {"layers": [x.part]})

    def view(self, x: Blob, shape: Shape | None = None) -> Blob:
        """Return `x` in this NCHW shape, by default the one nearest to its Caffe shape."""
        shape = shape or nchw_shape(x.dims)
        return x if x.nchw == shape else replace(self.add("reshape", x, {"shape": [0, *shape]}), nchw=shape)

    def maps(self, x: Blob, rank: int | None = None) -> Blob:
        """Return `x` as feature maps, for a layer that works on channels."""
        if len(x.dims) != (rank or max(len(x.dims), 2)):
            raise self.layer.error(f"its input has {len(x.dims)} axes, and needs {rank or 2}; put a Reshape before it")
        if x.dims[0] != 1:
            raise self.layer.error("a Reshape before it splits each image into several; begin that shape with dim: 0")
        return self.view(x)

    def around(self, x: Blob, start: int, end: int) -> tuple[Blob, int, int]:
        """Reshape `x` so that Caffe's axes `start` to `end` - 1 are NCHW axes. Return it with their new range."""
        if x.is_plain and start:
            return self.view(x), start, end
        return self.view(x, Shape(prod(x.dims[:start]), prod(x.dims[start:end]), prod(x.dims[end:]))), 2, 3

    def axis(self, x: Blob, axis: int) -> int:
        if not -len(x.dims) <= axis < len(x.dims):
            raise self.layer.error(f"it names axis {axis}, but its input has {len(x.dims)} axes; correct the axis")
        return axis % len(x.dims)

    def check_per_image(self, axis: int) -> None:
        if axis == 0 and self.batch > 1:
            raise self.layer.error("it works across the images of a batch; use axis 1 or more, or a batch of 1")

    def fusable_part(self, x: Blob, kinds: Sequence[str]) -> Part | None:
        """Return the part that produces `x`, if the next layer can be fused into it."""
        part = x.part
        is_linear = part.keys.get("activation") == "linear"
        return part if x.is_exclusive and part is self.parts[-1] and part.kind in kinds and is_linear else None

    def sections(self) -> list[Part]:
        """Return the parts to write. A route cannot name the net's input, so an [empty] may have to pass it on."""
        values = [value for part in self.parts for value in part.keys.values()]
        is_named = any(self.input in value for value in values if isinstance(value, list))
        return self.parts if is_named or not self.parts[1:] else self.parts[1:]
