"""The ways in which an anchor-free head's raw values give a box.

Each turns raw values into the distances from a cell's centre to the left, top, right and bottom edges, in cells.
"""

import numpy as np

EDGES = 4
MAX_LOG_DISTANCE = 8.0  # keeps the exponential finite while a net diverges


class BoxCode:
    """The raw values are the distances themselves, as in YOLO26."""

    def distances(self, raw: np.ndarray) -> np.ndarray:
        return raw

    def backward(self, raw: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Turn the gradient at the distances into that at the raw values."""
        return gradient

    def own_loss(self, raw: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a cost for each row that the code adds to the overlap's, and its gradient at the raw values."""
        return np.zeros(len(raw), raw.dtype), np.zeros_like(raw)


class Logarithms(BoxCode):
    def distances(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(raw, MAX_LOG_DISTANCE))

    def backward(self, raw: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient * self.distances(raw)


class CentreAndSize(BoxCode):
    """YOLOX's: the box's centre, from the cell's top left corner, and the logarithms of its sides."""

    def distances(self, raw: np.ndarray) -> np.ndarray:
        shift, halves = raw[:, :2] - 0.5, np.exp(np.minimum(raw[:, 2:], MAX_LOG_DISTANCE)) / 2
        return np.hstack([halves - shift, halves + shift])

    def backward(self, raw: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        before, after = np.hsplit(gradient, 2)
        return np.hstack([after - before, (after + before) * np.exp(np.minimum(raw[:, 2:], MAX_LOG_DISTANCE)) / 2])


class Distributions(BoxCode):
    """Each edge has logits for the distances 0, 1, 2 and so on (distribution focal loss, Li et al. 2020)."""

    def distances(self, raw: np.ndarray) -> np.ndarray:
        probabilities, bins = _softmax(raw)
        return (probabilities.reshape(-1, len(bins)) @ bins).reshape(-1, EDGES)

    def backward(self, raw: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        probabilities, bins = _softmax(raw)
        return (gradient[..., None] * probabilities * (bins - (probabilities @ bins)[..., None])).reshape(raw.shape)

    def own_loss(self, raw: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two bins beside the true distance share its probability, so that their mean is that distance."""
        probabilities, bins = _softmax(raw)
        wanted = np.maximum(1 - abs(bins - true.clip(0, bins[-1])[..., None]), 0)
        costs = -(wanted * np.log(np.maximum(probabilities, 1e-30))).sum(axis=(1, 2))
        return costs / EDGES, ((probabilities - wanted) / EDGES).reshape(raw.shape)


def _softmax(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logits = raw.reshape(len(raw), EDGES, raw.shape[1] // EDGES)
    powers = np.exp(logits - logits.max(axis=2, keepdims=True))
    return powers / powers.sum(axis=2, keepdims=True), np.arange(logits.shape[2], dtype=raw.dtype)


BOX_CODES = {"log": Logarithms(), "distance": BoxCode(), "distribution": Distributions(), "centre": CentreAndSize()}
