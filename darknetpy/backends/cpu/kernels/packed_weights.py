"""Kernels on packed filters: turning them around for the data gradient, and summing partial gradients."""

from darknetpy.backends.cpu.kernels.gemm import PackedWeights, multiply
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, copy_floats
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.jit.kernel import Floats, Ints, inline, kernel
from darknetpy.jit.simd import load, store, transpose_block, where
from darknetpy.jit.target import LANES


@inline
def _transpose_panel(
    target: Floats, width: int, bank: PackedWeights, group: int, panel: int, tap: int, channel: int
) -> None:
    """One tap of one panel, for `width` channels from `channel` on, as [filter][width]."""
    source = bank.data + (((group * bank.panels + panel) * bank.taps + tap) * bank.channels + channel) * bank.width
    filters = min(bank.width, bank.filters - panel * bank.width)
    for c in range(0, width, LANES):
        for f in range(0, filters, LANES):
            transpose_block(
                (source + c * bank.width + f, bank.width, bank.channels - channel - c, LANES),
                (target + f * width + c, width, filters - f, LANES),
            )


@kernel
def transpose_bank(
    job: int, scratch: Floats, bank: PackedWeights, turned: PackedWeights, taps: Ints, lanewise: bool
) -> None:
    """Swap channels and filters, keeping the given taps. A job is a panel of the turned bank."""
    group, channel = job // turned.panels, job % turned.panels * turned.width
    for tap in range(turned.taps):
        target = turned.data + (job * turned.taps + tap) * turned.channels * turned.width
        if lanewise:
            copy_floats(target, bank.data + (group * bank.taps + taps[tap]) * LANES, LANES)
            continue
        for panel in range(bank.panels):
            rows = target + panel * bank.width * turned.width
            _transpose_panel(rows, turned.width, bank, group, panel, taps[tap], channel)


@kernel
def dense_data_gradient(
    job: int,
    scratch: Floats,
    tile: Microkernel,
    dy: TensorView,
    bank: PackedWeights,
    dx: TensorView,
    pixels: Ints,
    counting: Ints,
    accumulate: bool,
) -> None:
    """For few pixels and many weights: each block of weights is turned in the cache, and read from memory once."""
    panels = -(-bank.channels // tile.width)
    group, channel = job // panels, job % panels * tile.width
    c = (dx.data + group * bank.channels + channel, counting, dx.pitch)
    for panel in range(bank.panels):
        _transpose_panel(scratch, tile.width, bank, group, panel, 0, channel)
        start = panel * bank.width
        a = (dy.data + group * bank.filters + start, pixels, counting)
        sizes = (dy.n * dy.h * dy.w, min(bank.width, bank.filters - start), min(tile.width, bank.channels - channel))
        following = bank.data + ((group * bank.panels + panel + 1) * bank.channels + channel) * bank.width
        multiply(tile, c, a, scratch, sizes, accumulate + panel, (following, 16))


@kernel
def add_parts(job: int, scratch: Floats, total: Floats, parts: Floats, count: int, size: int, per_job: int) -> None:
    for i in range(job * per_job, min(size, (job + 1) * per_job), LANES):
        value = load(total + i)
        for part in range(count):
            value = value + load(parts + part * size + i)
        store(total + i, value)


@kernel
def keep_linked(
    job: int, scratch: Floats, source: Floats, mask: Floats, target: Floats, accumulate: bool, size: int, per_job: int
) -> None:
    """Copy what a connection table links. To accumulate is to move: the source is left clear for the next pass."""
    for i in range(job * per_job, min(size, (job + 1) * per_job), LANES):
        value = where(load(mask + i) > 0.0, load(source + i), 0.0)
        if accumulate:
            value = value + load(target + i)
            store(source + i, 0.0)
        store(target + i, value)


@kernel
def gather_sums(job: int, scratch: Floats, source: Floats, places: Ints, terms: int, target: Floats, size: int) -> None:
    """Each value is the sum of `terms` of the source's. A place of -1 adds nothing."""
    for i in range(size):
        total = 0.0
        for term in range(i * terms, (i + 1) * terms):
            if places[term] >= 0:
                total += source[places[term]]
        target[i] = total
