"""What a conversion changed, and the proof that it kept the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from darknetpy.errors import DarknetError


class Change(NamedTuple):
    text: str
    affects: Literal["inference", "training", "nothing"]
    line: int | None = None  # in the source


class Verification(NamedTuple):
    compared: str  # "the heads' outputs"
    difference: float  # the largest, as a share of the largest output


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # such as what must be retrained
    verification: Verification | None = None  # None where the outputs are meant to change


def verify_outputs(
    compared: str, expected: Sequence[np.ndarray], found: Sequence[np.ndarray], tolerance: float
) -> Verification:
    """Outputs of both nets on one input. A difference above the tolerance is an error."""
    difference = 0.0
    for before, after in zip(expected, found, strict=True):
        if not np.isfinite(before).all():
            raise DarknetError("the source net's output is not finite, so nothing can be proved; check its weights")
        gap = np.abs(before.ravel() - after.ravel()).max(initial=0) if before.size == after.size else np.inf
        difference = max(difference, float(np.nan_to_num(gap, nan=np.inf) / max(np.abs(before).max(initial=0), 1e-6)))
    if difference > tolerance:
        raise DarknetError(
            f"the conversion changed {compared} by {difference:.2g} of the largest value, and the limit is "
            f"{tolerance:g}, so nothing was written; keep using the source model"
        )
    return Verification(compared, difference)
