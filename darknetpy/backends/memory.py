"""Buffers that exist only as sizes until the planner gives each a place in one arena, reusing space by lifetime."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 16  # floats: a cache line, and the widest vector
SLACK = 64  # floats that may be read, never written, past a per-channel array: the widest tile


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned_zeros(size: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    raw = np.zeros(size + ALIGNMENT + SLACK, dtype)
    start = -raw.ctypes.data % (4 * ALIGNMENT) // raw.itemsize
    return raw[start : start + size]


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0

    def __add__(self, floats: int) -> "Address":
        return Address(self.buffer, self.offset + floats)


def temporary(size: int) -> Address:
    return Address(Buffer(size))


def place_buffers(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size, given the buffers that each step uses."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    ending = defaultdict(list)
    for buffer, step in last_use.items():
        ending[step].append(buffer)
    offsets: dict[Buffer, int] = {}
    free = _FreeSpace()
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = free.take(round_up(buffer.size, ALIGNMENT))
        for buffer in ending[step]:
            free.give_back(offsets[buffer], round_up(buffer.size, ALIGNMENT))
    return offsets, free.top


class _FreeSpace:
    """Best fit among the gaps, else the arena grows."""

    def __init__(self) -> None:
        self.top = 0
        self._ends: dict[int, int] = {}  # of each gap, by its start
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        fitting = [(end - start, start) for start, end in self._ends.items() if end - start >= size]
        start = min(fitting)[1] if fitting else self._starts.get(self.top, self.top)
        end = self._remove(start)
        if end > start + size:
            self._add(start + size, end)
        self.top = max(self.top, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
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
