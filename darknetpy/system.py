"""Device names, and the machine's cores and memory. The command line uses this before NumPy is loaded."""

import math
import os
import re
from pathlib import Path

from darknetpy.errors import DarknetError

CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")
ASSUMED_MEMORY = 8 << 30
MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def gpu_index(device: str) -> int | None:
    """Return the index of the GPU that `device` names, or None if it is not a GPU."""
    if not (isinstance(device, str) and re.fullmatch("cpu|reference|cuda(:[0-9]{1,6})?", device)):
        raise DarknetError(f"unknown device {device!r}; choose cpu, cuda, cuda:N or reference")
    return int(device.partition(":")[2] or 0) if device.startswith("cuda") else None


def allowed_cores() -> list[int]:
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
    if not hasattr(os, "sysconf"):  # Windows
        return ASSUMED_MEMORY
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = MEMORY_LIMIT.read_text().strip() if MEMORY_LIMIT.exists() else "max"
    return memory if limit == "max" else min(memory, int(limit))
