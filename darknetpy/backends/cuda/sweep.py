"""Sharing feature maps among a kernel's threads, in either layout.

A thread keeps to one group of channels, so that it can hold their settings and sums in registers. A group is a vector
of channels if they are last in memory. Otherwise it is one channel, and a position is a vector of pixels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from darknetpy.backends.cuda.plan import BUSY_THREADS, NULL
from darknetpy.backends.cuda.views import LANES, View
from darknetpy.graph.graph import ceil_div

POSITIONS_PER_THREAD = 8  # at most, since a thread has its settings to load first
MIN_TERMS = 4  # in a partial sum

CHANNELS, PIXELS = 1, 2  # the axes along which a kernel may take vectors


class Sweep(NamedTuple):
    """The fields of the struct of the same name in `kernels/common.cu`."""

    channels: int
    groups: int
    positions: int  # in one image
    numbers: int  # the positions of all images
    parts: int  # the threads that share a group
    lanes: int
    channels_last: bool


def sweep(*views: View | None, vectors: Sequence[int] = (CHANNELS, PIXELS), sums: bool = False) -> tuple[Any, ...]:
    """Return a kernel's first arguments: its threads, a Sweep over the first view, and the Maps of each view.

    A kernel that `sums` gets no more threads than can run at once, because each leaves partial sums.
    """
    present = {view: view.pixels() for view in views if view}
    first = next(iter(present))
    axis, lanes = CHANNELS if (channels_last := first.strides[1] == 1) else PIXELS, 1
    wide = {view: found for view, flat in present.items() if (found := flat.in_vectors(axis))}
    if axis in vectors and len(wide) == len(present):
        present, lanes = wide, LANES
    images, groups, positions = present[first].shape
    numbers, busy = images * positions, ceil_div(BUSY_THREADS, groups)
    if sums:
        parts = min(ceil_div(numbers, MIN_TERMS), busy)
    else:
        parts = max(ceil_div(numbers, POSITIONS_PER_THREAD), min(numbers, busy))
    operands = [(view, *present[view].strides) if view else (NULL, 0, 0, 0) for view in views]
    return groups * parts, Sweep(first.shape[1], groups, positions, numbers, parts, lanes, channels_last), *operands
