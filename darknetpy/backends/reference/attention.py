"""The rule for attention."""

from collections.abc import Sequence

import numpy as np

from darknetpy.backends.reference.activations import softmax
from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.ops import Attention


@rule(Attention)
def attention(op: Attention, call: Call) -> Result:
    (x,), keys = call.inputs, op.heads * op.key_size
    images, _, height, width = x.shape

    def to_rows(maps: np.ndarray) -> np.ndarray:
        return maps.reshape(images, op.heads, -1, op.areas, height * width // op.areas).transpose(0, 1, 3, 4, 2)

    def to_maps(rows: np.ndarray) -> np.ndarray:
        return rows.transpose(0, 1, 4, 2, 3).reshape(images, -1, height, width)

    q, k, v = map(to_rows, np.split(x, [keys, 2 * keys], axis=1))
    weights = softmax(q @ k.mT * op.key_size**-0.5, axis=-1)

    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        d_weights = to_rows(dy) @ v.mT
        d_scores = weights * (d_weights - (weights * d_weights).sum(axis=-1, keepdims=True)) * op.key_size**-0.5
        return [np.concatenate(list(map(to_maps, (d_scores @ k, d_scores.mT @ q, weights.mT @ to_rows(dy)))), axis=1)]

    return to_maps(weights @ v), backward
