"""The sections of an imported net, as a graph, and putting them in a cfg's order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from darknetpy.formats.linked_cfg import layer_comment
from darknetpy.graph.graph import Shape
from darknetpy.graph.ops import BatchNorm

_WEIGHTED = ("convolutional", "connected")
_WITH_ACTIVATION = (*_WEIGHTED, "local", "shortcut", "scale")


@dataclass(eq=False)
class Part:
    """One section. A key's value is a number, a word, another part, or a list of these."""

    kind: str
    input: "Part | None"  # the section that must come just before it
    shape: Shape
    keys: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by the names of our parameters
    name: str = ""  # of its node

    def comments(self, number: int) -> list[str]:
        return [layer_comment(number, [self.name])]

    @property
    def sources(self) -> list["Part"]:
        """The input comes last, so that it is written just before this part if it has not been already."""
        values = [item for value in self.keys.values() for item in (value if isinstance(value, list) else [value])]
        return [value for value in (*values, self.input) if isinstance(value, Part)]


def in_order(ends: Sequence[Part]) -> list[Part]:
    """Return the parts that `ends` need, each after its sources, with each branch in one piece."""
    ordered, pending = dict[Part, None](), [(end, False) for end in reversed(ends)]
    while pending:
        part, is_ready = pending.pop()
        if is_ready:
            ordered[part] = None
        elif part not in ordered:
            pending += [(part, True), *((source, False) for source in reversed(part.sources))]
    return list(ordered)


def fuse(ends: Sequence[Part]) -> None:
    """Fold each scale and activation into the section before it, if nothing else reads that."""
    parts = in_order(ends)
    readers = Counter(source for part in parts for source in part.sources)
    for part in parts:
        before = part.input
        if not before or readers[before] > 1 or before.keys.get("activation") != "linear":
            continue
        if part.kind == "scale" and before.kind in (*_WEIGHTED, "scale"):
            scales, arrays = part.arrays["scales"], before.arrays
            factor = "scales" if before.kind == "scale" else "weights"
            arrays[factor] = (arrays[factor].T * scales).T
            arrays["biases"] = arrays["biases"] * scales + part.arrays["biases"]
        elif not (part.kind == "activation" and before.kind in _WITH_ACTIVATION):
            continue
        before.keys |= part.keys
        vars(part).update(vars(before))  # Later parts refer to this object.


def add_batch_norm(ends: Sequence[Part], predictions: Sequence[Part]) -> None:
    """Give the convolutions a batch norm that changes nothing. Training later measures its statistics, and keeps them.

    Those of a few small crops are so noisy that they would undo what the net has learned.
    """
    for part in in_order(ends):
        if part.kind == "convolutional" and part not in predictions and part.shape[1:] != (1, 1):
            ones = np.ones(part.shape.c)
            part.keys = {"batch_normalize": 1, "use_global_stats": 1} | part.keys
            scales = ones * (1 + BatchNorm().inner_epsilon) ** 0.5
            part.arrays |= {"scales": scales, "rolling_mean": 0 * ones, "rolling_variance": ones}


def freeze_stem(sections: Sequence[Part], width: int) -> None:
    """The layers up to a stride of 8 take a fifth of a step's time, and their edges and textures suit any images."""
    stem = sections[: len(sections) // 4]
    if last := next((part for part in stem if part.kind == "convolutional" and 8 * part.shape.w <= width), None):
        last.keys["stopbackward"] = 1


def sections_of(ends: Sequence[Part]) -> list[Part]:
    """Return the parts to write, with a [route] wherever a part does not follow its input."""
    sections: list[Part] = []
    for part in in_order(ends):
        if part.input and part.input is not sections[-1]:
            sections.append(Part("route", None, part.input.shape, {"layers": [part.input]}))
        sections.append(part)
    # The first part stands for the net's input, and is needed only if a key names it.
    is_named = any(sections[0] in part.sources[: -1 if part.input else None] for part in sections)
    return sections[not is_named :]
