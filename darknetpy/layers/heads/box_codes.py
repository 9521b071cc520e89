"""The ways in which an anchor-free head's raw values give a box.

Each turns raw values into the distances from a cell's centre to the left, top, right and bottom edges, in cells.
"""

import numpy as np

EDGES = 4
MAX_LOG_DISTANCE = 8.0  # keeps the exponential finite while a net diverges
MAX_LOGIT = 80.0  # of a distribution; float32 holds the sum of such exponentials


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
        means = (probabilities.reshape(-1, len(bins)) @ bins).reshape(-1, EDGES, 1)
        return (gradient[..., None].astype(raw.dtype) * probabilities * (bins - means)).reshape(raw.shape)

    def own_loss(self, raw: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two bins beside the true distance share its probability, so that their mean is that distance."""
        probabilities, bins = _softmax(raw)
        wanted = np.maximum(1 - abs(bins - true.clip(0, bins[-1]).astype(raw.dtype)[..., None]), 0)
        costs = -(wanted * np.log(np.maximum(probabilities, 1e-30))).reshape(raw.shape).sum(axis=1)
        return costs / EDGES, ((probabilities - wanted) / EDGES).reshape(raw.shape)


def _softmax(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy is slow to reduce a short axis, so the logits are shifted only if they must be, and summed by a product."""
    bins = np.arange(raw.shape[1] // EDGES, dtype=raw.dtype)
    logits = raw.reshape(-1, len(bins))
    is_safe = logits.min(initial=0) > -MAX_LOGIT and logits.max(initial=0) < MAX_LOGIT
    powers = np.exp(logits if is_safe else logits - logits.max(axis=1, keepdims=True))
    powers /= (powers @ np.ones_like(bins))[:, None]
    return powers.reshape(len(raw), EDGES, len(bins)), bins


BOX_CODES = {"log": Logarithms(), "distance": BoxCode(), "distribution": Distributions(), "centre": CentreAndSize()}
