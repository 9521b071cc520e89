"""The threads that run kernels, and the one workspace that all kernels borrow."""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.worker import (
    LINE,
    STEP_COUNT,
    STEPS,
    TICKETS,
    WORKSPACE,
    WORKSPACE_STEP,
    PoolState,
    worker_loop,
)
from darknetpy.backends.memory import ALIGNMENT, aligned_zeros, round_up
from darknetpy.jit.kernel import Kernel


def _yield_address() -> int:
    function = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self, count: int) -> None:
        self._board = aligned_zeros(TICKETS + count * LINE, np.int64)
        self._arguments = worker_loop.pack([PoolState(self._board, count, _yield_address())])
        self._arguments_address = self._arguments.ctypes.data
        self._take_part = worker_loop.entry
        self._lock = threading.Lock()
        self._workspace_share = 0
        self._wake_ups = [threading.Lock() for _ in range(1, count)]  # held while there is no call to work
        for thread, wake_up in enumerate(self._wake_ups, 1):
            threading.Thread(target=self._help, args=(thread, wake_up), name="darknetpy-kernels", daemon=True).start()

    def _help(self, thread: int, wake_up: threading.Lock) -> None:
        while wake_up.acquire():
            self._take_part(self._arguments_address, thread, None)

    def run(self, steps_address: int, step_count: int, scratch_floats: int = 0) -> None:
        with self._lock:
            if scratch_floats > self._workspace_share:
                self._grow_workspace(round_up(scratch_floats, ALIGNMENT))
            self._board[STEPS], self._board[STEP_COUNT] = steps_address, step_count
            for wake_up in self._wake_ups:
                if wake_up.locked():
                    wake_up.release()
            self._take_part(self._arguments_address, 0, None)

    def _grow_workspace(self, share: int) -> None:
        """In an order that leaves the next run safe, wherever Ctrl-C or a lack of memory stops it."""
        self._workspace_share = -1
        self._workspace = aligned_zeros(share * (len(self._wake_ups) + 1))
        self._board[WORKSPACE : WORKSPACE_STEP + 1] = self._workspace.ctypes.data, share
        self._workspace_share = share

    def run_kernel(self, kernel: Kernel, jobs: int, *arguments: Any) -> None:
        packed = kernel.pack(arguments)
        step = np.array([kernel.address, packed.ctypes.data, jobs], np.int64)
        self.run(step.ctypes.data, 1)


@cache
def shared_pool(count: int) -> ThreadPool:
    return ThreadPool(count)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_pool.cache_clear)
