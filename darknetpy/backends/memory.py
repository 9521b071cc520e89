"""Memory planning: where temporary buffers and parameters lie in their arenas.

While a graph is lowered, a Buffer is only a size and a type. `place_buffers` then gives each an offset in one arena,
and reuses its space after the last step that touches it.
"""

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
    """Return each buffer's offset and the arena's size, given the buffers that each step uses.

    The largest is placed first. Each takes the lowest gap between those whose lifetimes overlap its own.
    """
    lifetimes: dict[Buffer, list[int]] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lifetimes.setdefault(buffer, [step, step])[1] = step
    by_size = sorted(lifetimes, key=lambda buffer: -buffer.floats)
    firsts, lasts, starts, ends = np.zeros((4, len(by_size)), np.int64)
    for index, buffer in enumerate(by_size):
        (first, last), size, start = lifetimes[buffer], round_up(buffer.floats, ALIGNMENT), 0
        overlapping = np.flatnonzero((firsts[:index] <= last) & (lasts[:index] >= first))
        for taken, end in sorted(zip(starts[overlapping].tolist(), ends[overlapping].tolist(), strict=True)):
            if taken >= start + size:
                break
            start = max(start, end)
        firsts[index], lasts[index], starts[index], ends[index] = first, last, start, start + size
    return dict(zip(by_size, starts.tolist(), strict=True)), int(ends.max(initial=0))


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
