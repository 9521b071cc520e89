"""How a batch is divided into the tiles of Winograd's algorithm.

Small images may be tiled as one mosaic, the canvas, with zeros between them: eight of 13x13 need 98 tiles, not 128.
"""

from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.kernels.winograd_algorithms import TILE
from darknetpy.backends.cpu.kernels.winograd_transforms import OUTSIDE, Tiled
from darknetpy.backends.cpu.lowering.direct import Geometry
from darknetpy.backends.cpu.plan import Plan
from darknetpy.graph.graph import ceil_div
from darknetpy.graph.ops import Pair


class Axis(NamedTuple):
    images: int
    tiles: int  # of each image, or of all of them on a canvas
    is_canvas: bool = False

    @property
    def total(self) -> int:
        return self.tiles * (1 if self.is_canvas else self.images)

    def offsets(
        self, length: int, side: int, step: int, padding: int, image_bytes: int, pixel_bytes: int
    ) -> np.ndarray:
        """Return the offsets of each tile's `side` pixels in turn. Tiles start `step` pixels apart."""
        at = np.add.outer(np.arange(self.tiles) * step - padding, np.arange(side)).ravel()
        if self.is_canvas:
            image, at = np.divmod(at, length + 1)
        else:
            image, at = np.arange(self.images).repeat(len(at)), np.tile(at, self.images)
        is_inside = (at >= 0) & (at < length) & (image >= 0) & (image < self.images)
        return np.where(is_inside, image * image_bytes + at * pixel_bytes, OUTSIDE)


class Tiling(NamedTuple):
    down: Axis
    across: Axis

    @property
    def total(self) -> int:
        return self.down.total * self.across.total

    def of(self, plan: Plan, x: TensorView, side: int, step: int, padding: Pair) -> Tiled:
        pixel = x.pitch * x.data.dtype.itemsize
        image = x.h * x.w * pixel
        rows = self.down.offsets(x.h, side, step, padding[0], self.across.images * image, x.w * pixel)
        columns = self.across.offsets(x.w, side, step, padding[1], image, pixel)
        # A tile's columns are loaded as one vector, which may be a little longer.
        return Tiled(x.data, x.n * image, plan.longs(rows), plan.longs([*columns, *[OUTSIDE] * 3]), self.across.total)


def best_tiling(g: Geometry, batch: int, allow_canvas: bool = True) -> Tiling:
    """Return the tiling with the fewest tiles."""

    def on_canvas(images: int, length: int) -> Axis:
        return Axis(images, ceil_div(images * (length + 1) - 1, TILE), True)

    h, w = g.output
    choices = [Tiling(Axis(batch, ceil_div(h, TILE)), Axis(1, ceil_div(w, TILE)))]
    if allow_canvas and g.padding == g.stride == (1, 1):
        choices += [Tiling(on_canvas(ceil_div(batch, n), h), on_canvas(n, w)) for n in range(1, batch + 1)]
    return min(choices, key=lambda tiling: tiling.total)
