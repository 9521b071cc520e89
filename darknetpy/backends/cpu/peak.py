"""Measure the processor's peak FLOPS by running the widest microkernel on data that stays in the cache."""

import time

import numpy as np

from darknetpy.backends.cpu.kernels.gemm import matmul
from darknetpy.backends.cpu.microkernel import Microkernel, get_microkernel
from darknetpy.backends.cpu.thread_pool import shared_pool
from darknetpy.backends.memory import aligned_zeros
from darknetpy.jit.kernel import kernel
from darknetpy.jit.kinds import Floats, Ints
from darknetpy.jit.target import LANES, TARGET

_DEPTH, _REPEATS, _JOBS_PER_THREAD, _TRIALS = 512, 100, 16, 20


@kernel
def repeat_matmul(job: int, ukernel: Microkernel, zeros: Floats, table: Ints, outputs: Floats) -> None:
    c = (outputs + job * ukernel.nr, table, 0)
    for _ in range(_REPEATS):
        matmul(ukernel, c, (zeros, table, table), zeros, (ukernel.mr, _DEPTH, ukernel.nr), 0, (zeros, 0))


def peak_flops(threads: int) -> float:
    widest, jobs = get_microkernel(LANES * len(TARGET.microkernel_rows)), _JOBS_PER_THREAD * threads
    zeros, outputs = aligned_zeros(_DEPTH * widest.nr), aligned_zeros(jobs * widest.nr)
    seconds = []
    for _ in range(_TRIALS):
        start = time.perf_counter()
        shared_pool(threads).run_kernel(repeat_matmul, jobs, widest, zeros, np.arange(_DEPTH, dtype=np.int32), outputs)
        seconds.append(time.perf_counter() - start)
    return 2 * jobs * _REPEATS * _DEPTH * widest.mr * widest.nr / min(seconds)
