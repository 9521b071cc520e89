"""The thread pool that runs kernels, and the workspace that holds each thread's scratch memory."""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels import worker
from darknetpy.backends.memory import ALIGNMENT, aligned_zeros, round_up
from darknetpy.jit.kernel import Kernel


def _yield_address() -> int:
    function = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self, count: int) -> None:
        self._shared = aligned_zeros(worker.COUNTERS + count * worker.LINE, np.int64)
        _, self._arguments = worker.worker_loop.pack([worker.PoolState(self._shared, count, _yield_address())])
        self._arguments_address = self._arguments.ctypes.data
        self._worker_loop = worker.worker_loop.entry()
        self._lock = threading.Lock()
        self._floats_per_thread = 0
        self._wake_ups = [threading.Lock() for _ in range(1, count)]  # a sleeping worker blocks on its lock
        for thread, wake_up in enumerate(self._wake_ups, 1):
            threading.Thread(target=self._serve, args=(thread, wake_up), name="darknetpy-kernels", daemon=True).start()

    def _serve(self, thread: int, wake_up: threading.Lock) -> None:
        while wake_up.acquire():
            self._worker_loop(self._arguments_address, thread, None)

    def run(self, steps_address: int, step_count: int, scratch_floats: int = 0) -> None:
        with self._lock:
            if scratch_floats > self._floats_per_thread:
                self._grow_workspace(round_up(scratch_floats, ALIGNMENT))
            self._shared[worker.STEPS], self._shared[worker.STEP_COUNT] = steps_address, step_count
            for wake_up in self._wake_ups:
                if wake_up.locked():
                    wake_up.release()
            self._worker_loop(self._arguments_address, 0, None)

    def _grow_workspace(self, floats_per_thread: int) -> None:
        """Reallocate the workspace, in an order that keeps the next run safe after Ctrl-C or MemoryError anywhere."""
        self._floats_per_thread = -1
        self._workspace = aligned_zeros(floats_per_thread * (len(self._wake_ups) + 1))
        self._shared[worker.WORKSPACE : worker.WORKSPACE_STEP + 1] = self._workspace.ctypes.data, floats_per_thread
        self._floats_per_thread = floats_per_thread

    def run_kernel(self, kernel: Kernel, jobs: int, *arguments: Any, scratch: int = 0) -> None:
        variant, packed = kernel.pack(arguments)
        step = np.array([kernel.address(variant), packed.ctypes.data, jobs], np.int64)
        self.run(step.ctypes.data, 1, scratch)


_limits: list[int] = []


@cache
def shared_pool(count: int) -> ThreadPool:
    return ThreadPool(min([count, *_limits]))


def limit_threads(count: int) -> None:
    """Leave the other cores to other processes. The work is divided as before, so the results stay the same."""
    _limits.append(count)
    shared_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_pool.cache_clear)
