"""Follows values through the nodes that only move them, however an exporter has spelt those.

Each value that a part gives has an id. Reshapes, slices and concatenations are applied to arrays of these ids, and
become sections only when a node computes on the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any

import numpy as np

from darknetpy.graph.graph import Shape
from darknetpy.zoo.onnx.parts import Part

MAX_ROUTES = 256  # for one tensor
ZERO = -1  # the id of padding


class Untranslatable(Exception):
    """A node has no equivalent. The text says why."""


@dataclass(frozen=True)
class Values:
    """A tensor that depends on the image. All images of its batch have the same ids."""

    shape: tuple[int, ...]
    ids: np.ndarray  # for all of it or, if it is still whole feature maps, only the first id of each channel
    factor: float = 1.0

    @property
    def is_maps(self) -> bool:
        return len(self.shape) == 4 and self.ids.ndim == 1

    @property
    def every_id(self) -> np.ndarray:
        if not self.is_maps:
            return self.ids
        return np.broadcast_to(
            self.ids[:, None, None] + np.arange(prod(self.shape[2:])).reshape(self.shape[2:]), self.shape
        )

    def moved(self, move: Callable[[np.ndarray], np.ndarray], axis: int | None = None) -> "Values":
        """`axis` is the only one that `move` changes, if there is such a one."""
        if self.is_maps and axis in (1, -3):
            ids = move(self.ids[None, :, None, None]).ravel()
            return Values((self.shape[0], len(ids), *self.shape[2:]), ids, self.factor)
        ids = move(self.every_id)
        return Values(ids.shape, ids, self.factor)

    def without_last_zeros(self) -> "Values":
        """Drop the channels that only pad it."""
        return self if self.is_maps else self.moved(lambda ids: ids[:, : np.count_nonzero(ids[0, :, 0, 0] != ZERO)])


def concatenated(inputs: Sequence[Values], axis: int) -> Values:
    first = inputs[0]
    if all(each.is_maps for each in inputs) and axis in (1, -3):
        ids = np.concatenate([each.ids for each in inputs])
        return Values((first.shape[0], len(ids), *first.shape[2:]), ids)
    ids = np.concatenate([each.every_id for each in inputs], axis)
    return Values(ids.shape, ids)


class Parts:
    """The parts that have been made so far, with the first id of each."""

    def __init__(self, batch: int) -> None:
        self._batch, self._parts, self._firsts = batch, list[Part](), [0]
        self._routes: dict[tuple[Any, ...], Part] = {}

    def add(self, part: Part) -> Values:
        self._parts.append(part)
        self._firsts.append(self._firsts[-1] + part.shape.size)
        starts = np.arange(self._firsts[-2], self._firsts[-1], part.shape.h * part.shape.w)
        return Values((self._batch, *part.shape), starts)

    def locate(self, ids: np.ndarray) -> tuple[Part, np.ndarray]:
        """Return the part that gives all these values, and their positions in its output."""
        number = int(np.searchsorted(self._firsts, ids.flat[0], "right")) - 1
        if ids.min() < self._firsts[number] or ids.max() >= self._firsts[number + 1]:
            raise Untranslatable("it mixes the pixels of several layers")
        return self._parts[number], ids - self._firsts[number]

    def part_of(self, values: Values) -> Part:
        """Return a part whose output is this tensor, adding any routes that it takes."""
        return self._scaled(self._routed(self._channels(values)), values.factor)

    def in_any_order(self, values: Values) -> tuple[Part, np.ndarray]:
        """Return a part with this tensor's channels, and the tensor's channel for each of the part's."""
        starts = self._channels(values)
        owners = np.searchsorted(self._firsts, starts, "right")
        order = np.argsort(starts) if owners.min() == owners.max() else np.arange(len(starts))
        return self._scaled(self._routed(starts[order]), values.factor), order

    def as_maps(self, values: Values) -> Values:
        return Values(values.shape, self._channels(values), values.factor)

    def flattened(self, values: Values) -> Part:
        ids = values.every_id[0].ravel()
        area = prod(self.locate(ids[:1])[0].shape[1:])
        if len(ids) % area or not np.array_equal(ids, (ids[::area, None] + np.arange(area)).ravel()):
            raise Untranslatable("its input is not whole feature maps in CHW order")
        return self._scaled(self._routed(ids[::area]), values.factor)

    def _scaled(self, part: Part, factor: float) -> Part:
        return part if factor == 1 else scale_part(part, np.array(factor), np.array(0.0))

    def _channels(self, values: Values) -> np.ndarray:
        """Return the first id of each channel. A vector counts as maps of one pixel."""
        if values.is_maps:
            return values.ids
        if len(values.shape) not in (2, 4) or values.shape[0] != self._batch:
            raise Untranslatable(f"its input, of shape {values.shape}, is not a batch of feature maps")
        ids = values.ids[0].reshape(*(*values.shape[1:], 1, 1)[:3])
        starts, (_, height, width) = ids[:, 0, 0], ids.shape
        part, first = self.locate(starts[:1])
        rows, columns = np.indices((height, width))
        step = max(part.shape.w // width, 1)
        is_strided = part.shape[1:] == (height * step, width * step)
        if is_strided and step > 1 and _is_reorg(ids - starts[0], part.shape, step) and not first[0]:
            return self.add(Part("reorg", part, Shape(*ids.shape), {"stride": step})).ids
        if not (is_strided and (ids == starts[:, None, None] + step * (rows * part.shape.w + columns)).all()):
            raise Untranslatable("the nodes before it move pixels in a way that no section does")
        if step == 1:
            if first[0] % (height * width):
                raise Untranslatable("the nodes before it shift the pixels")
            return starts
        channel, row, column = np.unravel_index(self.locate(starts)[1], part.shape)  # It takes every other pixel.
        blocks = Part("reorg3d", part, Shape(part.shape.c * step**2, height, width), {"stride": step})
        return self.add(blocks).ids[(row * step + column) * part.shape.c + channel]

    def _routed(self, starts: np.ndarray) -> Part:
        owners = np.searchsorted(self._firsts, starts, "right") - 1
        area = prod(self._parts[owners[0]].shape[1:])
        breaks = np.flatnonzero((np.diff(starts) != area) | (np.diff(owners) != 0)) + 1
        pieces = []
        for run in np.split(starts, breaks):
            part, positions = self.locate(run)
            first = int(positions[0]) // area
            size = gcd(first, len(run), part.shape.c)  # A route takes one of several equal groups.
            groups = range(first // size, (first + len(run)) // size)
            pieces += [self._route([part], part.shape.c // size, group) for group in groups]
        if len(pieces) > MAX_ROUTES:
            raise Untranslatable("the nodes before it shuffle the channels")
        return self._route(pieces)

    def _route(self, layers: list[Part], groups: int = 1, group: int = 0) -> Part:
        if len(layers) == groups == 1:
            return layers[0]
        shape = layers[0].shape._replace(c=sum(each.shape.c for each in layers) // groups)
        keys = {"layers": layers} | ({"groups": groups, "group_id": group} if groups > 1 else {})
        return self._routes.setdefault((*layers, groups, group), Part("route", None, shape, keys))


def _is_reorg(positions: np.ndarray, shape: Shape, stride: int) -> bool:
    """YOLOv2 takes every other value of maps that it reads as larger and fewer than they are."""
    if positions.size != shape.size or shape.c % stride**2:
        return False
    blocks = np.arange(shape.size).reshape(-1, shape.h, stride, shape.w, stride)
    return np.array_equal(positions.ravel(), blocks.transpose(2, 4, 0, 1, 3).ravel())


def scale_part(x: Part, scales: np.ndarray, biases: np.ndarray) -> Part:
    arrays = {name: np.broadcast_to(array, x.shape.c) for name, array in (("scales", scales), ("biases", biases))}
    return Part("scale", x, x.shape, {"activation": "linear"}, arrays)
