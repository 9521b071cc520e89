"""What the convolution kernels share: packed filters, calls to the tile, and the work done on fresh outputs."""

from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.activations import RECTIFIER, ScaleBiasActivation, activate
from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, inline
from darknetpy.jit.pointers import call_at, floats_at, given
from darknetpy.jit.simd import load_first, store_first
from darknetpy.jit.target import LANES


class PackedWeights(NamedTuple):
    """Filters packed as [group][panel][tap][channel][tile width], padded with zeros."""

    data: Floats
    groups: int
    panels: int  # per group
    width: int
    taps: int
    channels: int  # per group
    filters: int  # per group


class Epilogue(NamedTuple):
    """Done to outputs while they are still in the cache. Each pointer may be null."""

    response: ScaleBiasActivation
    residual: Floats  # added after the activation
    residual_pitch: int
    pooled: bool  # store only the maximum of each 2x2 block
    accumulate: bool  # add to what the output holds
    moments: Sums  # of the outputs and their squares, for batch norm


class Split(NamedTuple):
    """Jobs as a grid: parts of the pixels by blocks of the panels."""

    parts: int
    blocks: int
    panels_per_block: int
    block_major: bool  # large filter banks stay with one thread, and the pixels travel


@inline
def place_in(split: Split, job: int) -> tuple[int, int]:
    """The job's part and its first panel."""
    if split.block_major:
        return job % split.parts, job // split.parts * split.panels_per_block
    return job // split.blocks, job % split.blocks * split.panels_per_block


@inline
def prefetch_step(tile: Microkernel, count: int, floats_per_k: int) -> int:
    """The step that spreads the prefetching of the next block over this product, at a cache line per k at most."""
    return min(16, floats_per_k * tile.height // max(count, tile.height))


@inline
def multiply(
    tile: Microkernel,
    c: tuple[Floats, Ints, int],
    a: tuple[Floats, Ints, Ints],
    b: Floats,
    sizes: tuple[int, int, int],
    resume: int,
    ahead: tuple[Floats, int],
) -> None:
    """A plain product. `sizes` is rows, depth and columns; see `tile` for the rest."""
    call_at(tile.address, (*c, *a, b, *sizes, resume + 0, floats_at(0), floats_at(0), np.float32(1), *ahead))


@inline
def is_unfinished(finish: Epilogue) -> bool:
    return finish.response.activation != RECTIFIER or given(finish.residual)


@inline
def finish_pixels(finish: Epilogue, y: Floats, pitch: int, first: int, count: int, channel: int, columns: int) -> None:
    """The activation that the tile left, then the residual. `y` is at the first pixel's `channel`."""
    activation, is_dense = finish.response.activation, pitch == columns
    start = finish.residual + first * finish.residual_pitch + channel
    if is_dense and (finish.residual_pitch == columns or not given(finish.residual)):
        count, columns = 1, count * columns  # whole vectors, however few the channels
    for p in range(count):
        residual = start + p * finish.residual_pitch
        for j in range(0, columns, LANES):
            value = activate(activation, 1.0, load_first(y + p * pitch + j, columns - j))
            if given(finish.residual):
                value = value + load_first(residual + j, columns - j)
            store_first(y + p * pitch + j, columns - j, value)
