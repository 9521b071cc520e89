"""Recognises YOLOv1's [local] layer, which we export as one matrix product for each position."""

from itertools import product
from math import isqrt

import numpy as np

from darknetpy.backends.reference.windows import Windows
from darknetpy.graph.ops import Local
from darknetpy.zoo.onnx.parts import Part
from darknetpy.zoo.onnx.values import ZERO, Parts, Untranslatable, Values


def locally_connected(parts: Parts, patches: Values, weights: np.ndarray) -> Values:
    """`patches` has the axes (position, image, patch), and `weights` (position, patch, filter)."""
    ids, (positions, patch, filters) = patches.ids[:, 0], weights.shape
    source, found = parts.locate(ids[ids != ZERO])
    size, pixels = isqrt(patch // source.shape.c), np.arange(source.shape.size).reshape(1, *source.shape)
    for stride, pad in product(range(1, size + 2), {0, size // 2}):
        windows = Windows((size,) * 2, (stride,) * 2, (pad,) * 2, (pad,) * 2).gather(pixels, ZERO)
        if windows.size == ids.size and np.array_equal((rows := windows.reshape(patch, -1).T)[rows != ZERO], found):
            keys = {"filters": filters, "size": size, "stride": stride, "pad": pad, "activation": "linear"}
            arrays = {"weights": weights.mT * patches.factor, "biases": np.zeros((filters, positions))}
            shape = Local(filters, size, stride, pad).output_shape(source.shape)
            result = parts.add(Part("local", source, shape, keys, arrays))
            return result.moved(lambda maps: maps.reshape(-1, filters, positions).transpose(2, 0, 1))
    raise Untranslatable("it is neither a fully nor a locally connected layer")
