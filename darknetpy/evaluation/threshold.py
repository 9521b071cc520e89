"""Chooses the score threshold that a detector uses by default, and the offsets of the classes that it does not suit."""

import numpy as np

from darknetpy.layers.net import DEFAULT_THRESH

# Evenly spaced in log odds, from 0.011 to 0.953, since scores crowd towards 0 and 1.
LOG_ODDS = np.linspace(-4.5, 3, 151)
THRESHOLDS = np.round(1 / (1 + np.exp(-LOG_ODDS)), 3)
SMOOTHING = 0.4  # the Gaussian's standard deviation, in log odds
MAX_F1_LOSS = 0.015  # what smoothing may give up on the validation images
MIN_F1 = 0.03  # below this, the hits are luck
MAX_DETECTIONS_PER_OBJECT = 1.15
MIN_OFFSET_OBJECTS, MIN_OFFSET_GAIN = 15, 0.05  # With fewer objects or a smaller gain in F1, it would be chance.


def f1_at(
    thresholds: np.ndarray, correct: np.ndarray, scores: np.ndarray, objects: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the F1 at each threshold, and the number of detections above it."""
    shown, hits = (
        len(part) - np.searchsorted(np.sort(part), thresholds, "right") for part in (scores, scores[correct])
    )
    return 2 * hits / np.maximum(shown + objects, 1), shown


def choose_threshold(
    correct: np.ndarray, scores: np.ndarray, objects: int, most: float = MAX_DETECTIONS_PER_OBJECT
) -> float:
    """Return the threshold with the best F1, given each detection's score and whether it is correct.

    On a few images the F1 curve has spikes and plateaus. Smoothing it picks the middle of the broadest peak.
    """
    f1, shown = f1_at(THRESHOLDS, correct, scores, objects)
    allowed = shown <= most * objects
    allowed[-1] = True
    best = f1[allowed].max()
    if best < MIN_F1:
        return max(DEFAULT_THRESH, float(THRESHOLDS[allowed][0])) if objects else DEFAULT_THRESH
    # The weights are not normalized, so F1 counts as 0 beyond both ends, and a plateau's centre wins.
    smoothed = np.exp(-0.5 * ((LOG_ODDS[:, None] - LOG_ODDS) / SMOOTHING) ** 2) @ f1
    return float(THRESHOLDS[np.where(allowed & (f1 >= best - MAX_F1_LOSS), smoothed, -1).argmax()])


def choose_offset(correct: np.ndarray, scores: np.ndarray, objects: int, shared: float, noise: float = 0) -> float:
    """Return what one class should add to the shared threshold. A rare class often scores lower than the others.

    `noise` is how far a score may be from that on all the validation images.
    """
    if objects < MIN_OFFSET_OBJECTS:
        return 0
    own = choose_threshold(correct, scores, objects, most=np.inf)
    (at_own, at_shared), _ = f1_at(np.array([own, shared]), correct, scores, objects)
    return round(own - shared, 3) if at_own - at_shared > MIN_OFFSET_GAIN + noise else 0
