"""Runs a whole list of steps on several threads in one call.

A step is a kernel and a number of jobs. Each thread starts on its own share of the jobs, which keeps data in its own
cache from step to step, and then helps with the others', so a thread that the system sets aside delays nobody.
Results never depend on who ran a job.
"""

from typing import NamedTuple

from darknetpy.jit.kernel import Floats, Longs, inline, kernel
from darknetpy.jit.pointers import (
    atomic_add,
    atomic_read,
    atomic_replace,
    call_at,
    floats_at,
    longs_at,
    pause,
    swap_float_mode,
)

# The board is int64s that all threads share; each counter has a pair of cache lines to itself.
LINE = 16
STEPS, STEP_COUNT, WORKSPACE, WORKSPACE_STEP = range(4)
RUN, PRESENT, DONE, TICKETS = (LINE * line for line in range(1, 5))  # RUN is odd while a run is open
STEP_FIELDS = 3  # the kernel's address, its arguments' address, its jobs

_FLUSH_DENORMALS = 0x9FC0
_SPINS_BEFORE_YIELDING = 500
_SPINS_BETWEEN_YIELDS = 64  # a system call slows the other thread of a shared core, and a pause does not
_SPINS_BEFORE_SLEEPING = 20_000


class PoolState(NamedTuple):
    board: Longs
    threads: int
    yield_address: int


@inline
def _wait(team: PoolState, spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELDING or spins % _SPINS_BETWEEN_YIELDS:
        pause()
    else:
        call_at(team.yield_address, ())
    return spins + 1


@inline
def _take(ticket: Longs, step: int, share: int) -> int:
    """The next job of a share, or -1. A ticket holds the step that it last served, and the jobs given out in it."""
    while True:
        seen = atomic_read(ticket)
        taken = max(0, seen - (step << 32))
        if taken >= share:
            return -1
        if atomic_replace(ticket, seen, (step << 32) + taken + 1):
            return taken


@inline
def _work(team: PoolState, thread: int) -> None:
    board, threads = team.board, team.threads
    steps = longs_at(board[STEPS])
    scratch = floats_at(board[WORKSPACE]) + thread * board[WORKSPACE_STEP]
    float_mode = swap_float_mode(_FLUSH_DENORMALS)
    due = 0
    for step in range(board[STEP_COUNT]):
        entry = steps + step * STEP_FIELDS
        jobs, finished = entry[2], 0
        for turn in range(threads):
            owner = (thread + turn) % threads
            first, end = -(-jobs * owner // threads), -(-jobs * (owner + 1) // threads)
            while True:
                job = _take(board + TICKETS + owner * LINE, step, end - first)
                if job < 0:
                    break
                call_at(entry[0], (entry[1], first + job, scratch))
                finished += 1
        if finished:
            atomic_add(board + DONE, finished)
        due += jobs
        spins = 0
        while atomic_read(board + DONE) < due:
            spins = _wait(team, spins)
    swap_float_mode(float_mode)


@kernel
def worker_loop(thread: int, scratch: Floats, team: PoolState) -> None:
    """Thread 0 opens a run and returns when it is done. The others join runs until none has come for a while."""
    board, leading = team.board, thread == 0
    if leading:
        board[DONE] = 0
        for owner in range(team.threads):
            board[TICKETS + owner * LINE] = 0
        atomic_add(board + RUN, 1)
    last, spins = 0, 0
    while spins < _SPINS_BEFORE_SLEEPING:
        run = atomic_read(board + RUN)
        if run % 2 == 0 or run == last:
            spins = _wait(team, spins)
            continue
        atomic_add(board + PRESENT, 1)
        if atomic_read(board + RUN) == run:
            _work(team, thread)
        atomic_add(board + PRESENT, -1)
        if leading:
            break
        last, spins = run, 0
    if leading:
        atomic_add(board + RUN, 1)
        while atomic_read(board + PRESENT) > 0:
            spins = _wait(team, spins)
