"""The memory layouts of parameters. Filters are stored packed, in the panels that the microkernel reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.gemm import PackedWeights
from darknetpy.backends.cpu.microkernel import panel_width
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.target import LANES


@dataclass(frozen=True)
class Matrix:
    """A matrix that is stored transposed. With one row, that is the order of the weights file."""

    rows: int
    size: int

    def pack(self, values: np.ndarray, packed: np.ndarray) -> None:
        packed.reshape(-1, self.rows)[...] = values.reshape(self.rows, -1).T

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.reshape(-1, self.rows).T.copy()


@dataclass(frozen=True)
class Filters:
    """Convolution filters: (groups, filters, channels, taps) in a weights file, and PackedWeights in the arena."""

    groups: int
    filters: int
    channels: int
    taps: int

    @property
    def depthwise(self) -> bool:
        """Whether each group has one channel and one filter. Such filters are packed LANES groups to a panel."""
        return self.filters == self.channels == 1 and self.groups > 1

    @property
    def size(self) -> int:
        shape = self.packed(None)
        return shape.groups * shape.panels * shape.taps * shape.channels * shape.width

    def packed(self, data: Any) -> PackedWeights:
        if self.depthwise:
            return PackedWeights(data, ceil_div(self.groups, LANES), 1, LANES, self.taps, 1, LANES)
        width = panel_width(self.filters)
        panels = ceil_div(self.filters, width)
        return PackedWeights(data, self.groups, panels, width, self.taps, self.channels, self.filters)

    def _panels(self, values: np.ndarray, packed: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pair each panel's view in `values` with its view in `packed`, which includes the padding."""
        shape = self.packed(None)
        values = values.reshape(1 if self.depthwise else self.groups, -1, self.channels, self.taps)
        packed = packed.reshape(len(values), -1, self.taps, self.channels, shape.width).transpose(1, 0, 4, 3, 2)
        parts = [values[:, start : start + shape.width] for start in range(0, values.shape[1], shape.width)]
        return list(zip(parts, packed, strict=True))

    def pack(self, values: np.ndarray, packed: np.ndarray) -> None:
        for part, panel in self._panels(values, packed):
            panel[:, : part.shape[1]] = part
            panel[:, part.shape[1] :] = 0  # a pass that overflowed leaves NaN (0 * inf) in the padding

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        values = np.empty(self.groups * self.filters * self.channels * self.taps, np.float32)
        for part, panel in self._panels(values, packed):
            part[...] = panel[:, : part.shape[1]]
        return values


Layout = Matrix | Filters
