"""The ONNX operators that only move values. Each takes its attributes and inputs, and returns its outputs."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from darknetpy.zoo.onnx.values import ZERO, Untranslatable, Values

Keys = dict[str, Any]


def _reshape(keys: Keys, x: Values, shape: np.ndarray) -> list[Values]:
    sides = [side or x.shape[axis] for axis, side in enumerate(shape.tolist())]
    return [x.moved(lambda ids: ids.reshape(sides))]


def _split(keys: Keys, x: Values, sizes: np.ndarray | None = None) -> list[Values]:
    axis, count = keys.get("axis", 0), keys["outputs"]
    lengths = keys.get("split", [-(-x.shape[axis] // count)] * count if sizes is None else sizes)
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(lengths)[:-1])
    return [x.moved(partial(np.take, indices=piece, axis=axis), axis) for piece in pieces]


def _slice(
    keys: Keys, x: Values, starts: np.ndarray, ends: np.ndarray, axes: Any = None, steps: Any = None
) -> list[Values]:
    axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        x = x.moved(partial(np.take, indices=np.arange(x.shape[axis])[start:end:step], axis=axis), axis)
    return [x]


def _squeeze(keys: Keys, x: Values, axes: Any = None) -> list[Values]:
    axes = keys.get("axes", axes)
    return [x.moved(partial(np.squeeze, axis=None if axes is None else tuple(axes)))]


def _pad(keys: Keys, x: Values, pads: np.ndarray, value: Any = None, axes: Any = None) -> list[Values]:
    if keys.get("mode", b"constant") != b"constant" or value or axes is not None:
        raise Untranslatable("it does not pad with zeros")
    return [x.moved(partial(np.pad, pad_width=pads.reshape(2, -1).T, constant_values=ZERO))]


MOVES: dict[str, Callable[..., list[Values]]] = {
    **dict.fromkeys(("Identity", "Cast", "Dropout"), lambda keys, x, *_: [x]),
    "Reshape": _reshape,
    "Pad": _pad,
    "Split": _split,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda keys, x, axes=(): [x.moved(partial(np.expand_dims, axis=tuple(keys.get("axes", axes))))],
    "Flatten": lambda keys, x: [x.moved(lambda ids: ids.reshape(prod(x.shape[: keys.get("axis", 1)]), -1))],
    "Transpose": lambda keys, x: [x.moved(partial(np.transpose, axes=keys.get("perm")))],
    "Gather": lambda keys, x, at: [x.moved(partial(np.take, indices=at, axis=keys.get("axis", 0)))],
}
