"""The report of a conversion: what changed, and how closely the outputs match."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.network.agreement import relative_difference

Affects = Literal["inference", "training", "nothing"]


class Change(NamedTuple):
    text: str
    affects: Affects
    line: int | None = None  # in the source file


class Verification(NamedTuple):
    compared: str  # such as "the outputs"
    difference: float  # the largest difference, relative to the largest output


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # such as what must be retrained
    verification: Verification | None = None  # None where the outputs are meant to change


def verify_outputs(
    compared: str, expected: Sequence[np.ndarray], found: Sequence[np.ndarray], tolerance: float
) -> Verification:
    """Compare the outputs of two nets on one input. Raise an error if they differ by more than the tolerance."""
    difference = 0.0
    for before, after in zip(expected, found, strict=True):
        if not np.isfinite(before).all():
            raise DarknetError("the source net's output is not finite, so it cannot be verified; check its weights")
        difference = max(difference, relative_difference(before, after))
    if difference > tolerance:
        cause = f"the conversion changed {compared} (largest relative difference {difference:.2g}, limit {tolerance:g})"
        raise DarknetError(f"{cause}, so nothing was written; keep using the source model")
    return Verification(compared, difference)
