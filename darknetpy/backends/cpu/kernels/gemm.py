"""What the convolution kernels share: packed weights, the job grid, the microkernel call and the epilogue."""

from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.activations import LEAKY_RELU, SWISH, ScaleBiasActivation, activate, swish
from darknetpy.backends.cpu.kernels.normalization import Sums
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, inline
from darknetpy.jit.pointers import call_at, floats_at, not_null
from darknetpy.jit.simd import load, load_first, store, store_first
from darknetpy.jit.target import LANES


class PackedWeights(NamedTuple):
    """Filters packed as [group][panel][tap][channel][width], padded with zeros. A tap is one cell of the window."""

    data: Floats
    groups: int
    panels: int  # per group
    width: int  # filters per panel: the microkernel's NR
    taps: int
    channels: int  # per group
    filters: int  # per group


class Epilogue(NamedTuple):
    """The work that is fused into a convolution, done while its outputs are in the cache. Any pointer may be null."""

    post_op: ScaleBiasActivation
    residual: Floats  # added after the activation
    residual_pitch: int
    pooled: bool  # store only the maximum of each 2x2 block
    accumulate: bool  # add to what the output holds
    moments: Sums  # receives the sums of the outputs and of their squares, for batch norm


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
    """Return a stride that spreads the next block's prefetch over this GEMM, at most 16 floats (a cache line) per k."""
    return min(16, floats_per_k * ukernel.mr // max(count, ukernel.mr))


@inline
def matmul(
    ukernel: Microkernel,
    c: tuple[Floats, Ints, int],
    a: tuple[Floats, Ints, Ints],
    b: Floats,
    sizes: tuple[int, int, int],
    accumulate: int,
    ahead: tuple[Floats, int],
) -> None:
    """Multiply float32 operands. `sizes` is (M, K, N), and `ahead` is the prefetch address and stride."""
    scaled_matmul(ukernel, c, a, floats_at(0), b, sizes, accumulate, ahead)


@inline
def scaled_matmul(
    ukernel: Microkernel,
    c: tuple[Floats, Ints, int],
    a: tuple[Floats, Ints, Ints],
    a_scales: Floats,
    b: Floats,
    sizes: tuple[int, int, int],
    accumulate: int,
    ahead: tuple[Floats, int],
) -> None:
    """Call the microkernel with no epilogue. Only one for paired operands reads `a_scales`."""
    # `microkernel.py` describes the other arguments. Adding 0 widens a bool to an integer.
    no_epilogue = floats_at(0), floats_at(0), np.float32(1)
    call_at(ukernel.address, (*c, *a, b, *sizes, accumulate + 0, *no_epilogue, *ahead, a_scales))


@inline
def needs_epilogue_pass(epilogue: Epilogue) -> bool:
    return epilogue.post_op.activation != LEAKY_RELU or not_null(epilogue.residual)


@inline
def _swish_row(y: Floats, residual: Floats, has_residual: bool, columns: int) -> None:
    for j in range(0, columns, LANES):
        value = swish(load(y + j))
        store(y + j, value + load(residual + j) if has_residual else value)


@inline
def apply_epilogue(
    epilogue: Epilogue, y: Floats, pitch: int, first: int, count: int, channel: int, columns: int
) -> None:
    """Apply the activation, unless it is LEAKY_RELU, which the convolution has applied. Then add the residual.

    `y` points at `channel` of pixel `first`.
    """
    activation, is_dense = epilogue.post_op.activation, pitch == columns
    start = epilogue.residual + first * epilogue.residual_pitch + channel
    if is_dense and (epilogue.residual_pitch == columns or not not_null(epilogue.residual)):
        count, columns = 1, count * columns  # one long row fills the vectors, however few the channels
    if activation == SWISH and columns % LANES == 0:  # The commonest case gets a loop without masks.
        for p in range(count):
            _swish_row(y + p * pitch, start + p * epilogue.residual_pitch, not_null(epilogue.residual), columns)
        return
    for p in range(count):
        residual = start + p * epilogue.residual_pitch
        for j in range(0, columns, LANES):
            value = activate(activation, 1.0, load_first(y + p * pitch + j, columns - j))
            if not_null(epilogue.residual):
                value = value + load_first(residual + j, columns - j)
            store_first(y + p * pitch + j, columns - j, value)
