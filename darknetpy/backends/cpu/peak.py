"""The processor's peak arithmetic rate, measured: the widest register tile on data that never leaves the cache."""

import time

import numpy as np

from darknetpy.backends.cpu.kernels.gemm import multiply
from darknetpy.backends.cpu.microkernel import Microkernel, tile
from darknetpy.backends.cpu.thread_pool import shared_pool
from darknetpy.backends.memory import aligned_zeros
from darknetpy.jit.kernel import Floats, Ints, kernel
from darknetpy.jit.target import LANES, TARGET

_DEPTH, _REPEATS, _JOBS_PER_THREAD, _TRIALS = 512, 100, 16, 20


@kernel
def repeat_tile(job: int, scratch: Floats, tile: Microkernel, zeros: Floats, table: Ints, outputs: Floats) -> None:
    c = (outputs + job * tile.width, table, 0)
    for _ in range(_REPEATS):
        multiply(tile, c, (zeros, table, table), zeros, (tile.height, _DEPTH, tile.width), 0, (zeros, 0))


def peak_flops(threads: int) -> float:
    widest, jobs = tile(LANES * len(TARGET.tile_rows)), _JOBS_PER_THREAD * threads
    zeros, outputs = aligned_zeros(_DEPTH * widest.width), aligned_zeros(jobs * widest.width)
    seconds = []
    for _ in range(_TRIALS):
        start = time.perf_counter()
        shared_pool(threads).run_kernel(repeat_tile, jobs, widest, zeros, np.arange(_DEPTH, dtype=np.int32), outputs)
        seconds.append(time.perf_counter() - start)
    return 2 * jobs * _REPEATS * _DEPTH * widest.height * widest.width / min(seconds)
