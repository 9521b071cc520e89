"""Kernels that transpose, pair and mask packed weights, and that sum their gradients."""

from darknetpy.backends.cpu.kernels.gemm import CACHE_LINE, PackedWeights, matmul
from darknetpy.backends.cpu.kernels.pairs import LENGTH, column_lengths
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, copy_floats
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Floats, Ints
from darknetpy.jit.simd import load, load_bfloat16_pairs, round_to_pair, store, transpose_block, where
from darknetpy.jit.target import LANES


@inline
def _transpose_panel(
    target: Floats, width: int, weights: PackedWeights, group: int, panel: int, tap: int, channel: int
) -> None:
    """Transpose one tap of one panel into [filter][width], for `width` channels starting at `channel`."""
    row = ((group * weights.panels + panel) * weights.taps + tap) * weights.channels + channel
    source = weights.data + row * weights.width
    filters = min(weights.width, weights.filters - panel * weights.width)
    for c in range(0, width, LANES):
        for f in range(0, filters, LANES):
            transpose_block(
                source + c * weights.width + f,
                (weights.width, weights.channels - channel - c, LANES),
                target + f * width + c,
                (width, filters - f, LANES),
            )


@kernel
def transpose_weights(job: int, weights: PackedWeights, transposed: PackedWeights, taps: Ints, depthwise: bool) -> None:
    """Swap channels with filters, keeping only the given taps. A job writes one panel of `transposed`."""
    group, channel = job // transposed.panels, job % transposed.panels * transposed.width
    for tap in range(transposed.taps):
        target = transposed.data + (job * transposed.taps + tap) * transposed.channels * transposed.width
        if depthwise:
            copy_floats(target, weights.data + (group * weights.taps + taps[tap]) * LANES, LANES)
            continue
        for panel in range(weights.panels):
            rows = target + panel * weights.width * transposed.width
            _transpose_panel(rows, transposed.width, weights, group, panel, taps[tap], channel)


@kernel
def pair_weights(job: int, weights: PackedWeights, target: Floats) -> None:
    """Pair the adjacent rows of one panel as integers. The panel gets one more row, with its filters' scales."""
    width, depth = weights.width, weights.taps * weights.channels
    for j in range(0, width, LANES):
        source, words = weights.data + job * depth * width + j, target + job * (depth // 2 + 1) * width + j
        lengths = column_lengths(source, width, depth)
        factor = LENGTH / lengths
        for k in range(depth // 2):
            low = source + 2 * k * width
            store(words + k * width, round_to_pair(load(low) * factor, load(low + width) * factor))
        store(words + depth // 2 * width, lengths * (1 / LENGTH))


@kernel
def round_weights(job: int, weights: PackedWeights, rows: Ints, words: int, target: Floats) -> None:
    """Pair the rows of one panel as bfloat16. `rows` lists the two of each word, with -1 for a 0."""
    source, width = weights.data + job * weights.taps * weights.channels * weights.width, weights.width
    for k in range(words):
        low, high, count = (
            source + rows[2 * k] * width,
            source + rows[2 * k + 1] * width,
            LANES * (rows[2 * k + 1] >= 0),
        )
        for j in range(0, width, LANES):
            store(target + (job * words + k) * width + j, load_bfloat16_pairs(low + j, LANES, high + j, count))


@kernel
def dense_data_gradient(
    job: int,
    scratch: Floats,
    ukernel: Microkernel,
    dy: TensorView,
    weights: PackedWeights,
    dx: TensorView,
    pixels: Ints,
    iota: Ints,
    accumulate: bool,
) -> None:
    """Compute dx for few pixels and many weights. Each block is transposed in the cache, so it is read only once."""
    panels = ceil_div(weights.channels, ukernel.nr)
    group, channel = job // panels, job % panels * ukernel.nr
    c = (dx.data + group * weights.channels + channel, iota, dx.pitch)
    for panel in range(weights.panels):
        _transpose_panel(scratch, ukernel.nr, weights, group, panel, 0, channel)
        start = panel * weights.width
        a = (dy.data + group * weights.filters + start, pixels, iota)
        depth, columns = min(weights.width, weights.filters - start), min(ukernel.nr, weights.channels - channel)
        upcoming = weights.data + ((group * weights.panels + panel + 1) * weights.channels + channel) * weights.width
        matmul(ukernel, c, a, scratch, (dy.n * dy.h * dy.w, depth, columns), accumulate + panel, (upcoming, CACHE_LINE))


@kernel
def add_parts(job: int, total: Floats, parts: Floats, count: int, size: int, per_job: int) -> None:
    for i in range(job * per_job, min(size, (job + 1) * per_job), LANES):
        value = load(total + i)
        for part in range(count):
            value = value + load(parts + part * size + i)
        store(total + i, value)


@kernel
def apply_mask(
    job: int, source: Floats, mask: Floats, target: Floats, accumulate: bool, size: int, per_job: int
) -> None:
    """Copy the weights that a connection table keeps. `accumulate` adds them instead, and clears the source."""
    for i in range(job * per_job, min(size, (job + 1) * per_job), LANES):
        value = where(load(mask + i) > 0.0, load(source + i), 0.0)
        if accumulate:
            value = value + load(target + i)
            store(source + i, 0.0)
        store(target + i, value)


@kernel
def gather_sums(job: int, source: Floats, indices: Ints, terms: int, target: Floats, size: int) -> None:
    """Set each target value to the sum of `terms` source values, listed in `indices`. An index of -1 adds nothing."""
    for i in range(size):
        total = 0.0
        for term in range(i * terms, (i + 1) * terms):
            if indices[term] >= 0:
                total += source[indices[term]]
        target[i] = total
