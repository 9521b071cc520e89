"""Memory planning: where temporary buffers and parameters lie in their arenas.

While a graph is lowered, a Buffer is only a size and a type. `place_buffers` then gives each an offset in one arena,
and reuses its space after the last step that touches it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from darknetpy.graph.graph import Param, ceil_div

ALIGNMENT = 16  # floats: a cache line, and the widest vector
SLACK = 80  # floats that may be read, never written, past a per-channel array: the widest microkernel


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def aligned_zeros(size: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    raw = np.zeros(size + ALIGNMENT + SLACK, dtype)
    start = -raw.ctypes.data % (4 * ALIGNMENT) // raw.itemsize
    return raw[start : start + size]


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int  # in values
    dtype: np.dtype = field(default=np.dtype(np.float32), kw_only=True)

    @property
    def floats(self) -> int:
        """The room that it takes. Arenas are counted in floats, of four bytes each."""
        return ceil_div(self.size * self.dtype.itemsize, 4)


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0

    def __add__(self, values: int) -> "Address":
        return Address(self.buffer, self.offset + values)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype


def temporary(size: int, dtype: DTypeLike = np.float32) -> Address:
    return Address(Buffer(size, dtype=np.dtype(dtype)))


def place_buffers(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's offset and the arena's size, given the buffers that each step uses."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    ending = defaultdict(list)
    for buffer, step in last_use.items():
        ending[step].append(buffer)
    offsets: dict[Buffer, int] = {}
    space = _FreeSpace()
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = space.allocate(round_up(buffer.floats, ALIGNMENT))
        for buffer in ending[step]:
            space.free(offsets[buffer], round_up(buffer.floats, ALIGNMENT))
    return offsets, space.top


class _FreeSpace:
    """A best-fit allocator, which grows the arena when no gap is large enough."""

    def __init__(self) -> None:
        self.top = 0
        self._ends: dict[int, int] = {}  # each gap's end, by its start
        self._starts: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        gaps = [(end - start, start) for start, end in self._ends.items() if end - start >= size]
        start = min(gaps)[1] if gaps else self._starts.get(self.top, self.top)
        end = self._remove(start)
        if end > start + size:
            self._add(start + size, end)
        self.top = max(self.top, start + size)
        return start

    def free(self, start: int, size: int) -> None:
        end = self._remove(start + size)
        start = self._starts.get(start, start)
        self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start, start)
        if end > start:
            del self._starts[end]
        return end


class ParamGroup(NamedTuple):
    """A span of the arenas whose parameters share a learning-rate multiplier and a weight-decay multiplier."""

    span: slice
    lr_mult: float
    decay: float


def _settings(param: Param) -> tuple[bool, float, float]:
    return param.trainable and not param.uses_muon, param.lr_mult, param.decay


def arrange(sizes: Mapping[Param, int], alignment: int) -> tuple[dict[Param, slice], list[ParamGroup], int]:
    """Return each parameter's span, the groups that train value by value, and the total size.

    Each group keeps the given order.
    """
    spans, groups, end = {}, [], 0
    for (trainable, lr_mult, decay), members in groupby(sorted(sizes, key=_settings), _settings):
        start = end
        for param in members:
            spans[param] = slice(end, end + sizes[param])
            end += round_up(sizes[param], alignment)
        if trainable:
            groups.append(ParamGroup(slice(start, end), lr_mult, decay))
    return spans, groups, end


def without_frozen(groups: list[ParamGroup], spans: Mapping[Param, slice], frozen_layers: int) -> list[ParamGroup]:
    """Return the groups without the parameters of the frozen layers, which lie at the start of each group."""
    if not frozen_layers:
        return groups
    starts = [span.start for param, span in spans.items() if param.layer >= frozen_layers]
    firsts = [min((start for start in starts if start >= span.start), default=span.stop) for span, _, _ in groups]
    pairs = zip(groups, firsts, strict=True)
    return [group._replace(span=slice(first, group.span.stop)) for group, first in pairs if first < group.span.stop]
