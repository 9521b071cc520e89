"""Gives each Caffe layer its weights, checked against the shapes that it needs."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.converters.caffe.draft import Dims, Part
from darknetpy.formats.caffe.blobs import Blobs
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.caffe.schema import decimal
from darknetpy.network.model import MAX_PARAMETERS

POSITIONS = {"weights": 0, "slopes": 0, "biases": 1, "scales": 2}  # each array's index in lr_mult and decay_mult


class Arrays:
    """The weights of a caffemodel. Without one they are random, so that the import can still be verified."""

    def __init__(self, path: Path | None, blobs: Blobs) -> None:
        self.path, self.blobs = path, blobs
        self.taken: dict[CaffeLayer, list[np.ndarray]] = {}
        self._by_share_name: dict[str, np.ndarray] = {}
        self._owners: dict[str, tuple[Part, str]] = {}
        self._borrowed: set[tuple[CaffeLayer, int]] = set()
        self._random_count = 0

    def take(self, layer: CaffeLayer, shapes: Sequence[Dims]) -> list[np.ndarray]:
        stored = self.blobs.get(layer.name, {})
        if max(stored, default=0) >= len(shapes):
            raise self._mismatch(layer, f"it has {len(shapes)} blobs, but {self.path} holds {max(stored) + 1}")
        self.taken[layer] = arrays = []
        for position, shape in enumerate(shapes):
            name = share_name(layer, position)
            array = self._by_share_name.get(name, stored.get(position) if self.path else self._random(layer, shape))
            if array is None:
                raise self._mismatch(layer, f"{self.path} lacks its {f'blob {position}' if stored else 'weights'}")
            if _without_leading_ones(array.shape) != _without_leading_ones(shape):
                raise self._mismatch(layer, f"blob {position} must be {shape}, but is {array.shape} in {self.path}")
            arrays.append(array.reshape(shape))
            if name in self._by_share_name:
                self._borrowed.add((layer, position))
            elif name:
                self._by_share_name[name] = array
        return arrays

    def owns(self, layer: CaffeLayer, position: int) -> bool:
        return (layer, position) not in self._borrowed

    def store(self, part: Part, layer: CaffeLayer, position: int, name: str, array: np.ndarray, slot: str = "") -> None:
        """Store a blob as the part's parameter `name`, or link to the part that already has it."""
        owner, owner_slot = self._owners.get(shared := share_name(layer, position), (part, ""))
        if owner is not part:
            if owner_slot != (slot or name) or owner.arrays[name].shape != array.shape:
                raise layer.error(f"it shares {shared[:80]!r} with a layer that uses it otherwise; remove the name")
            part.keys["biases_from" if name == "biases" else "weights_from"] = owner
            return
        if shared:
            self._owners[shared] = part, slot or name
        part.arrays[name] = array
        part.slots.append(slot or name)
        spec = layer.message.param[position] if position < len(layer.message.param) else None
        for key in ("lr_mult", "decay_mult"):
            part.keys.setdefault(key, {})[POSITIONS[name]] = decimal(getattr(spec, key)) if spec else 1.0

    def _random(self, layer: CaffeLayer, shape: Dims) -> np.ndarray:
        self._random_count += prod(shape)
        if self._random_count > MAX_PARAMETERS:
            raise layer.error(f"the net has over {MAX_PARAMETERS:,} parameters; make it smaller")
        values = np.random.default_rng(self._random_count).random(shape, np.float32)
        return (values - 0.5) * (12 / prod(shape[1:])) ** 0.5 if shape[1:] else values + 0.5

    def _mismatch(self, layer: CaffeLayer, cause: str) -> Exception:
        return layer.error(f"{cause}; use the prototxt that these weights were trained with, or download them again")


def is_shared(layer: CaffeLayer) -> bool:
    return any(spec.name for spec in layer.message.param)


def share_name(layer: CaffeLayer, position: int) -> str:
    return layer.message.param[position].name if position < len(layer.message.param) else ""


def add_frozen(part: Part, name: str, array: np.ndarray) -> None:
    """Add a frozen parameter that our layer has and Caffe's lacks."""
    part.arrays[name] = array
    part.keys.setdefault("lr_mult", {})[POSITIONS[name]] = 0.0


def finish_multipliers(part: Part) -> None:
    """Write lr_mult and decay_mult in their shortest form, and omit them if they are all 1."""
    for key in ("lr_mult", "decay_mult"):
        given = part.keys.pop(key, {})
        first = given.get(0, given.get(2, 1.0))
        values = [first, given.get(1, first), given.get(2, first)]
        while values[1:] and values[-1] == first:
            values.pop()
        if values != [1]:
            part.keys[key] = values


def _without_leading_ones(shape: Dims) -> Dims:
    return shape[next((axis for axis, side in enumerate(shape) if side != 1), len(shape)) :]
