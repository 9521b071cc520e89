"""How an operation's NumPy arithmetic is registered. Other back ends borrow these rules for rare operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from darknetpy.graph.graph import Op


@dataclass(frozen=True)
class Call:
    """One node's arrays. Inputs are NCHW with any strides and must not be changed."""

    inputs: Sequence[np.ndarray]
    params: Sequence[np.ndarray]
    training: bool
    seeds: np.ndarray


# dL/dy -> the gradient of each input, then of each parameter; None where there is none.
Backward = Callable[[np.ndarray], Sequence[np.ndarray | None]]
Rule = Callable[[Any, Call], tuple[np.ndarray, Backward]]
RuleT = TypeVar("RuleT", bound=Rule)

RULES: dict[type[Op], Rule] = {}


def rule(op_type: type[Op]) -> Callable[[RuleT], RuleT]:
    """Register `function(op, call) -> (output, backward)`."""

    def register(function: RuleT) -> RuleT:
        RULES[op_type] = function
        return function

    return register
