"""Recognises attention: a product of queries and keys, a softmax, and a product with the values."""

from dataclasses import dataclass
from math import isclose

import numpy as np

from darknetpy.zoo.onnx.parts import Part
from darknetpy.zoo.onnx.values import Parts, Untranslatable, Values


@dataclass(frozen=True)
class Scores:
    """The product of two tensors. Both arrays of ids have the shape (areas, heads, pixels, channels)."""

    queries: np.ndarray
    keys: np.ndarray
    factor: float
    is_normalized: bool = False
    is_transposed: bool = False


def attend(parts: Parts, scores: Scores, v: Values) -> tuple[Values, Part, np.ndarray]:
    """Return the result, the layer that it reads, and the order in which [attention] needs that layer's channels."""
    value_ids = v.every_id.mT if scores.is_transposed else v.every_id
    _, heads, pixels, key_size = scores.queries.shape
    source, positions = parts.locate(np.concatenate([scores.queries, scores.keys, value_ids], axis=3))
    channel, pixel = np.divmod(positions, area := source.shape.h * source.shape.w)
    areas = area // pixels
    in_runs = (np.arange(len(pixel))[:, None, None, None] * pixels + np.arange(pixels)[:, None]) % area
    order = np.concatenate([each.ravel() for each in np.split(channel[0, :, 0], [key_size, 2 * key_size], axis=1)])
    is_regular = (pixel == in_runs).all() and (channel == channel[:1, :, :1]).all()
    is_scaled = isclose(scores.factor, key_size**-0.5, rel_tol=2e-3) and v.factor == 1  # float16 rounds the factor
    if not (scores.is_normalized and is_regular and is_scaled and sorted(order) == list(range(source.shape.c))):
        raise Untranslatable("this is not the attention of [attention], from one layer's queries, keys and values")
    keys = {"heads": heads, "key_size": key_size} | ({"areas": areas} if areas > 1 else {})
    shape = source.shape._replace(c=heads * value_ids.shape[3])
    starts = parts.add(Part("attention", source, shape, keys)).ids
    ids = starts.reshape(heads, 1, -1) + in_runs
    ids = ids.mT if scores.is_transposed else ids
    return Values(ids.shape, ids), source, order
