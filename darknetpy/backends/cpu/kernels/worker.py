"""The thread pool's worker loop, with work stealing. A run is one native call that executes a list of steps.

A step is a kernel and a number of jobs, and ends at a spinning barrier. Each thread first runs its own range of the
jobs, which keeps data in its cache from step to step, and then steals from the others, so nobody waits for the
unclaimed jobs of a descheduled thread. Results never depend on which thread ran a job.
"""

from typing import NamedTuple

from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Longs
from darknetpy.jit.pointers import atomic_add, atomic_cas, atomic_load, call_at, floats_at, longs_at, pause, swap_mxcsr

# Indices into the shared state, an int64 array. Each counter has two cache lines to itself, against false sharing.
LINE = 16  # int64 values in two cache lines
STEPS, STEP_COUNT, WORKSPACE, WORKSPACE_STEP = range(4)  # WORKSPACE_STEP is the scratch floats per thread
# RUN is odd during a run, ACTIVE counts the threads in it, and DONE counts its finished jobs. COUNTERS is the first of
# the job counters, one for each thread's range.
RUN, ACTIVE, DONE, COUNTERS = (LINE * line for line in range(1, 5))
STEP_FIELDS = 3  # the kernel's address, its arguments' address, and the number of jobs

_FLUSH_DENORMALS = 0x9FC0  # MXCSR with the FTZ and DAZ bits set
_SPINS_BEFORE_YIELDING = 500
_SPINS_BETWEEN_YIELDS = 64  # a system call slows the core's other hyperthread, and a pause does not
_SPINS_BEFORE_SLEEPING = 20_000


class PoolState(NamedTuple):
    shared: Longs
    threads: int
    yield_address: int  # of the C function that yields the core to another thread


@inline
def _wait(pool: PoolState, spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELDING or spins % _SPINS_BETWEEN_YIELDS:
        pause()
    else:
        call_at(pool.yield_address, ())
    return spins + 1


@inline
def _claim_job(counter: Longs, step: int, size: int) -> int:
    """Claim the next of a range's `size` jobs, or return -1. A job counter holds (step << 32) + the jobs claimed."""
    while True:
        seen = atomic_load(counter)
        taken = max(0, seen - (step << 32))
        if taken >= size:
            return -1
        if atomic_cas(counter, seen, (step << 32) + taken + 1):
            return taken


@inline
def _work(pool: PoolState, thread: int) -> None:
    shared, threads = pool.shared, pool.threads
    steps = longs_at(shared[STEPS])
    scratch = floats_at(shared[WORKSPACE]) + thread * shared[WORKSPACE_STEP]
    float_mode = swap_mxcsr(_FLUSH_DENORMALS)
    expected = 0
    for step in range(shared[STEP_COUNT]):
        entry = steps + step * STEP_FIELDS
        jobs, finished = entry[2], 0
        for turn in range(threads):
            owner = (thread + turn) % threads
            first, end = ceil_div(jobs * owner, threads), ceil_div(jobs * (owner + 1), threads)
            while True:
                job = _claim_job(shared + COUNTERS + owner * LINE, step, end - first)
                if job < 0:
                    break
                call_at(entry[0], (entry[1], first + job, scratch))
                finished += 1
        if finished:
            atomic_add(shared + DONE, finished)
        expected += jobs
        spins = 0
        while atomic_load(shared + DONE) < expected:
            spins = _wait(pool, spins)
    swap_mxcsr(float_mode)


@kernel
def worker_loop(thread: int, pool: PoolState) -> None:
    """Thread 0 starts a run and returns when it is done. The others join runs until they have been idle for a while."""
    shared, is_main = pool.shared, thread == 0
    if is_main:
        shared[DONE] = 0
        for owner in range(pool.threads):
            shared[COUNTERS + owner * LINE] = 0
        atomic_add(shared + RUN, 1)
    last, spins = 0, 0
    while spins < _SPINS_BEFORE_SLEEPING:
        run = atomic_load(shared + RUN)
        if run % 2 == 0 or run == last:
            spins = _wait(pool, spins)
            continue
        atomic_add(shared + ACTIVE, 1)
        if atomic_load(shared + RUN) == run:  # the run may have ended before this thread counted itself as active
            _work(pool, thread)
        atomic_add(shared + ACTIVE, -1)
        if is_main:
            break
        last, spins = run, 0
    if is_main:
        atomic_add(shared + RUN, 1)
        while atomic_load(shared + ACTIVE) > 0:
            spins = _wait(pool, spins)
