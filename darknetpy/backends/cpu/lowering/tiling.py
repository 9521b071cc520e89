"""How a batch is divided into the tiles of Winograd's algorithm. There are two ways to waste less at the images' edges.

Small images may be tiled as one mosaic, the canvas, with zeros between them: eight of 13x13 need 98 tiles, not 128.
Or the last tile of each row and column, which has fewer outputs, leaves out the planes that these do not depend on.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView, is_large
from darknetpy.backends.cpu.kernels.winograd_algorithms import BY_STRIDE, TILE
from darknetpy.backends.cpu.kernels.winograd_transforms import OUTSIDE, Tiled
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.plan import Plan
from darknetpy.graph.graph import ceil_div
from darknetpy.graph.ops import Pair

_SHORT_TILES_GAIN = 0.96  # They are processed out of order, so they must save at least the rest of the products.


class ShortTile(NamedTuple):
    inputs: tuple[int, ...]  # its pixels, counted from where a whole tile would start
    outputs: tuple[int, ...]  # likewise; those below 0 are discarded
    unused: tuple[int, ...]  # points


def _short_tile(stride: int, outputs: int, pooled: bool) -> ShortTile:
    algorithm = BY_STRIDE[stride]
    if (stride, outputs) == (1, 1):
        # The last three pixels only reach discarded outputs. With these in their place, two more points become 0.
        return ShortTile((0, 1, 2, 1, 2, 2), (*range(TILE),), (3, 4, 5))
    is_unused = np.array(algorithm.output(*np.eye(algorithm.points))) == 0
    choices = [
        ShortTile(
            (*range(-shift * stride, algorithm.points - shift * stride),),
            (*range(-shift, TILE - shift),),
            (*np.flatnonzero(is_unused[shift : shift + outputs].all(axis=0)),),
        )
        for shift in range(1 if pooled else TILE - outputs + 1)
    ]
    return max(choices, key=lambda tile: len(tile.unused))


class Axis(NamedTuple):
    images: int
    tiles: int  # of each image, or of all of them on a canvas
    is_canvas: bool = False
    last: ShortTile | None = None

    @property
    def total(self) -> int:
        return self.tiles * (1 if self.is_canvas else self.images)

    @property
    def is_short(self) -> np.ndarray:
        return (np.arange(self.total) % self.tiles == self.tiles - 1) & bool(self.last and self.last.unused)

    def inputs(self, stride: int, padding: int) -> np.ndarray:
        """Return the position of each tile's pixels."""
        at = np.tile(np.arange(BY_STRIDE[stride].points), (self.tiles, 1))
        if self.last:
            at[-1] = self.last.inputs
        return at + np.arange(self.tiles)[:, None] * TILE * stride - padding

    def outputs(self, side: int) -> np.ndarray:
        at = np.tile(np.arange(side), (self.tiles, 1))
        if self.last:
            at[-1] = self.last.outputs[:side]
        return np.where(at < 0, -1, at + np.arange(self.tiles)[:, None] * side)

    def offsets(self, at: np.ndarray, length: int, image_bytes: int, pixel_bytes: int) -> np.ndarray:
        if self.is_canvas:
            image, at = np.divmod(at.ravel(), length + 1)
        else:
            image, at = np.arange(self.images).repeat(at.size), np.tile(at.ravel(), self.images)
        is_inside = (at >= 0) & (at < length) & (image >= 0) & (image < self.images)
        return np.where(is_inside, image * image_bytes + at * pixel_bytes, OUTSIDE)


@dataclass(frozen=True)
class Tiling:
    down: Axis
    across: Axis
    stride: int

    @property
    def total(self) -> int:
        return self.down.total * self.across.total

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Tiles that are only narrow come first, then whole ones, low ones and corners. So a plane needs one range."""
        return np.array([[1, 0], [2, 3]])[np.ix_(self.down.is_short.astype(int), self.across.is_short.astype(int))]

    @cached_property
    def needed(self) -> np.ndarray:
        """For each plane, the start and the end of the tiles that need it."""
        ends, points = np.bincount(self._ranks.ravel(), minlength=4).cumsum(), range(BY_STRIDE[self.stride].points)
        rows, columns = (
            [bool(axis.last and i in axis.last.unused) for i in points] for axis in (self.down, self.across)
        )
        return np.array([(ends[0] * j, ends[1 if i else 2 if j else 3]) for i in rows for j in columns])

    @property
    def products(self) -> int:
        return int(np.diff(self.needed).sum())

    def inputs(self, plan: Plan, x: TensorView, padding: Pair) -> Tiled:
        return self._tiled(
            plan, x, self.down.inputs(self.stride, padding[0]), self.across.inputs(self.stride, padding[1])
        )

    def outputs(self, plan: Plan, y: TensorView, side: int = TILE) -> Tiled:
        return self._tiled(plan, y, self.down.outputs(side), self.across.outputs(side))

    def _tiled(self, plan: Plan, x: TensorView, rows: np.ndarray, columns: np.ndarray) -> Tiled:
        pixel = x.pitch * x.data.dtype.itemsize
        image = x.h * x.w * pixel
        rows = self.down.offsets(rows, x.h, self.across.images * image, x.w * pixel)
        # A tile's columns are loaded as one vector, which may be a little longer.
        columns = np.append(self.across.offsets(columns, x.w, image, pixel), [OUTSIDE] * 3)
        order = plan.integers(np.argsort(self._ranks, axis=None, kind="stable"))
        return Tiled(x.data, x.n * image, plan.longs(rows), plan.longs(columns), is_large(x), self.across.total, order)


def best_tiling(g: Geometry, batch: int, canvas: bool = True, short: bool = False, pooled: bool = False) -> Tiling:
    """Return the tiling with the fewest products, among the kinds that are allowed."""

    def on_canvas(images: int, length: int) -> Axis:
        return Axis(images, ceil_div(images * (length + 1) - 1, TILE), True)

    def shortened(axis: Axis, length: int) -> Axis:
        return axis._replace(last=_short_tile(stride, length % TILE, pooled)) if length % TILE else axis

    (h, w), stride = g.output, g.stride[0]
    plain = Tiling(Axis(batch, ceil_div(h, TILE)), Axis(1, ceil_div(w, TILE)), stride)
    choices = [plain]
    if canvas and not pooled and g.padding == g.stride == (1, 1):
        choices += [Tiling(on_canvas(ceil_div(batch, n), h), on_canvas(n, w), stride) for n in range(1, batch + 1)]
    best = min(choices, key=lambda tiling: tiling.total)
    other = Tiling(shortened(plain.down, h), shortened(plain.across, w), stride)
    return other if short and other.products < _SHORT_TILES_GAIN * best.products else best
