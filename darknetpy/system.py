"""Device names, and the machine's cores, memory and shell. The command line uses this before NumPy is loaded."""

import ctypes
import gc
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError

CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")
MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def gpu_index(device: str) -> int | None:
    """Return the index of the GPU that `device` names, or None if it is not a GPU."""
    if not (isinstance(device, str) and re.fullmatch("cpu|reference|cuda(:[0-9]{1,6})?", device)):
        raise DarknetError(f"unknown device {device!r}; choose cpu, cuda, cuda:N or reference")
    return int(device.partition(":")[2] or 0) if device.startswith("cuda") else None


def allowed_cores() -> list[int]:
    if sys.platform == "darwin":
        # Apple's efficiency cores are several times slower, so every step would end with a wait for them.
        count, size = ctypes.c_int(os.cpu_count() or 1), ctypes.c_size_t(4)  # macOS 11 leaves the count as it is
        sysctl = ctypes.CDLL(None).sysctlbyname
        sysctl(b"hw.perflevel0.logicalcpu", ctypes.pointer(count), ctypes.pointer(size), None, ctypes.c_size_t(0))
        return list(range(count.value))
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def core_quota() -> float:
    """Return the container's CPU limit in cores, or infinity if there is none."""
    try:
        quota, period = map(int, CPU_LIMIT.read_text().split())
    except (OSError, ValueError):  # no cgroup, or the quota is "max"
        return math.inf
    return max(round(quota / period), 1)


def usable_cores() -> int:
    return int(min(len(allowed_cores()), core_quota()))


def machine_memory() -> int:
    if sys.platform == "win32":
        # This is a MEMORYSTATUSEX, with its own size in the first word and the total in the second.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = MEMORY_LIMIT.read_text().strip() if MEMORY_LIMIT.exists() else "max"
    return memory if limit == "max" else min(memory, int(limit))


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Python's collector would search the objects of a large dataset again and again as they are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # This moves them to the oldest generation, which is seldom searched.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def command_line(*words: object, program: str = "darknetpy") -> str:
    """Return a command for the user to paste into this system's shell."""
    texts = [program, *map(str, words)]
    return " ".join(map(_quoted_for_cmd, texts)) if sys.platform == "win32" else shlex.join(texts)


def _quoted_for_cmd(word: str) -> str:
    """cmd.exe keeps single quotes. It expands %NAME% even inside double ones, so each % is escaped between them."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    parts = (re.sub(r"(\\+)$", r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' for part in parts)
