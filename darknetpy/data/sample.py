"""One labelled image."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """A detector's sample has `boxes`; a classifier's has `label`.

    `boxes` holds float32 rows (class, x, y, w, h): centre and size as fractions of the upright image, inside it
    and never empty. `difficult` holds one flag for each box.
    """

    image: Path
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.float32))
    difficult: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    label: int | None = None
