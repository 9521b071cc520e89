"""The measure by which conversions and imports are verified."""

import numpy as np


def relative_difference(expected: np.ndarray, found: np.ndarray) -> float:
    """Return the largest difference, as a share of the largest expected value. NaN or another size is infinite."""
    gap = np.abs(expected.ravel() - found.ravel()).max(initial=0) if expected.size == found.size else np.inf
    return float(np.nan_to_num(gap / max(np.abs(expected).max(initial=0), 1e-6), nan=np.inf, posinf=np.inf))
