"""The memory layouts of parameters. Filters are stored packed, in the panels that the microkernel reads."""

from collections.abc import Iterator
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

    def pack(self, values: np.ndarray, packed: np.ndarray, start: int = 0) -> None:
        """`values` lie from `start` on in the weights file's order."""
        packed.reshape(-1, self.rows).T.flat[start : start + values.size] = values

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

    def _runs(
        self, values: np.ndarray, packed: np.ndarray, first: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Divide the filters from `first` on by panel. Yield each run, its place in `packed`, and any padding."""
        width, per_group = self.packed(None).width, self.groups if self.depthwise else self.filters
        values = values.reshape(-1, self.channels, self.taps)
        panels = packed.reshape(-1, ceil_div(per_group, width), self.taps, self.channels, width).swapaxes(2, 4)
        while len(values):
            group, index = divmod(first, per_group)
            rest = panels[group, index // width, index % width :]
            count = min(len(rest), per_group - index, len(values))
            yield values[:count], rest[:count], rest[per_group - index :]
            values, first = values[count:], first + count

    def pack(self, values: np.ndarray, packed: np.ndarray, start: int = 0) -> None:
        for run, place, padding in self._runs(values, packed, start // (self.channels * self.taps)):
            place[...] = run
            padding[...] = 0  # a pass that overflowed leaves NaN (0 * inf) in the padding

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        values = np.empty(self.groups * self.filters * self.channels * self.taps, np.float32)
        for run, place, _ in self._runs(values, packed):
            run[...] = place
        return values


Layout = Matrix | Filters
