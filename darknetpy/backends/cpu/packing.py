"""How parameters lie in the arenas: filters packed as the register tile reads them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from darknetpy.backends.cpu.kernels.gemm import PackedWeights
from darknetpy.backends.cpu.microkernel import panel_width
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.target import LANES


class Layout(Protocol):
    @property
    def size(self) -> int: ...

    def pack(self, values: np.ndarray, packed: np.ndarray) -> None: ...

    def unpack(self, packed: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Matrix:
    """Stored transposed. With one row, that is the file's own order."""

    rows: int
    size: int

    def pack(self, values: np.ndarray, packed: np.ndarray) -> None:
        packed.reshape(-1, self.rows)[...] = values.reshape(self.rows, -1).T

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.reshape(-1, self.rows).T.copy()


@dataclass(frozen=True)
class Filters:
    """(groups, filters, channels, taps) in a file; a Bank in the arena."""

    groups: int
    filters: int
    channels: int
    taps: int

    @property
    def lanewise(self) -> bool:
        """Depthwise filters are packed LANES groups to a panel."""
        return self.filters == self.channels == 1 and self.groups > 1

    @property
    def size(self) -> int:
        bank = self.bank(None)
        return bank.groups * bank.panels * bank.taps * bank.channels * bank.width

    def bank(self, data: Any) -> PackedWeights:
        if self.lanewise:
            return PackedWeights(data, ceil_div(self.groups, LANES), 1, LANES, self.taps, 1, LANES)
        width = panel_width(self.filters)
        return PackedWeights(
            data, self.groups, ceil_div(self.filters, width), width, self.taps, self.channels, self.filters
        )

    def _panels(self, values: np.ndarray, packed: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Views of each panel in both arrays; the packed one includes its padding."""
        bank = self.bank(None)
        values = values.reshape(1 if self.lanewise else self.groups, -1, self.channels, self.taps)
        packed = packed.reshape(len(values), -1, self.taps, self.channels, bank.width).transpose(1, 0, 4, 3, 2)
        parts = [values[:, start : start + bank.width] for start in range(0, values.shape[1], bank.width)]
        return list(zip(parts, packed, strict=True))

    def pack(self, values: np.ndarray, packed: np.ndarray) -> None:
        for part, panel in self._panels(values, packed):
            panel[:, : part.shape[1]] = part
            panel[:, part.shape[1] :] = 0  # a pass that overflowed leaves 0 * inf here

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        values = np.empty(self.groups * self.filters * self.channels * self.taps, np.float32)
        for part, panel in self._panels(values, packed):
            part[...] = panel[:, : part.shape[1]]
        return values
