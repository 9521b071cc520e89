"""The registry of ONNX rules, `(op, call) -> output`, and the operations that cannot be exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darknetpy.backends.taps import Tap
from darknetpy.converters.onnx.builder import Value
from darknetpy.graph.graph import Op, Registry, Shape
from darknetpy.graph.ops import Concat, Dropout, Slice


@dataclass(frozen=True)
class Call:
    """The inputs of one node of an inference graph. Values are NCHW."""

    inputs: Sequence[Value]
    params: Sequence[np.ndarray]
    shapes: Sequence[Shape]  # of the inputs
    output: Shape

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]


RULES = Registry[Callable[[Any, Call], Value]]()
rule = RULES.register

REFUSALS: dict[type[Op], str] = dict.fromkeys(
    (Dropout, Tap), "this operation is not used in inference; export the net as it was loaded"
)


def refusal_reason(op: Op) -> str | None:
    """Return why an operation cannot be exported, or None if it can."""
    if isinstance(op, Concat | Slice) and op.axis == 0:
        return "a recurrent layer splits the batch into time steps; run this net with darknetpy.load(...).forward"
    return REFUSALS.get(type(op))
