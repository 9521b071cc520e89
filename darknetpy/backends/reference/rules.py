"""The registry of NumPy rules. The other back ends fall back on these for operations that have no kernel.

A rule is a function `(op, call) -> (output, backward)`, registered with `@rule(OpType)`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from darknetpy.graph.graph import Registry


@dataclass(frozen=True)
class Call:
    """The arrays that one node receives. Inputs are NCHW with any strides, and must not be changed."""

    inputs: Sequence[np.ndarray]
    params: Sequence[np.ndarray]
    training: bool
    seeds: np.ndarray


# Takes dL/dy, and returns the gradient of each input, then of each parameter, or None where there is none.
Backward = Callable[[np.ndarray], Sequence[np.ndarray | None]]
Result = tuple[np.ndarray, Backward]

RULES = Registry[Callable[[Any, Call], Result]]()
rule = RULES.register
