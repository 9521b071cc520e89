"""What the convolution kernels share: packed weights, the job grid and the microkernel call."""

from typing import Any, NamedTuple

import numpy as np

from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import ceil_div, inline
from darknetpy.jit.kinds import Floats, Ints
from darknetpy.jit.pointers import call_at

CACHE_LINE = 64  # bytes


class PackedWeights(NamedTuple):
    """Filters packed as [group][panel][tap][channel][width], padded with zeros. A tap is one cell of the window."""

    data: Floats
    groups: int
    panels: int  # per group
    width: int  # filters per panel: the microkernel's NR
    taps: int
    channels: int  # per group
    filters: int  # per group


class JobGrid(NamedTuple):
    """The jobs of a convolution. Each job computes one range of pixels (a part) for one block of weight panels."""

    parts: int
    blocks: int
    panels_per_block: int
    block_major: bool  # order the jobs by block, so that each thread keeps its share of large weights in its cache


@inline
def locate_job(grid: JobGrid, job: int) -> tuple[int, int]:
    """Return the job's part of the pixels and its first panel."""
    if grid.block_major:
        return job % grid.parts, job // grid.parts * grid.panels_per_block
    return job // grid.blocks, job % grid.blocks * grid.panels_per_block


@inline
def prefetch_step(ukernel: Microkernel, count: int, floats_per_k: int) -> int:
    """Return a stride in bytes that spreads the next block's prefetch over this GEMM, at most a cache line per k."""
    return min(CACHE_LINE, 4 * floats_per_k // max(ceil_div(count, ukernel.mr), 1) + 1)


@inline
def matmul(
    ukernel: Microkernel,
    c: tuple[Floats, Ints, int],
    a: tuple[Floats, Ints, Ints],
    b: Floats,
    sizes: tuple[int, int, int],
    accumulate: int,
    ahead: tuple[Any, int],
    a_scales: tuple[Any, int] = (0, 0),
) -> None:
    """Call a microkernel that has no epilogue. `sizes` is (M, K, N), and `ahead` is the prefetch address and stride."""
    call_at(ukernel.address, (c, a, b, sizes, accumulate, ahead, a_scales, (0, 0, np.float32(1)), (0, 0)))
