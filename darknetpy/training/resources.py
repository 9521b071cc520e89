"""What one rank has of its machine: threads, a device and memory."""

from typing import NamedTuple

from darknetpy.system import gpu_index, machine_memory
from darknetpy.training.ranks import Ranks

CORES_LIKE_A_GPU = 100  # a round guess; it only keeps the fast recipe from shrinking the input


class Resources(NamedTuple):
    device: str
    threads: int
    memory: int  # bytes

    @property
    def speed(self) -> int:
        """In cores."""
        return self.threads if gpu_index(self.device) is None else CORES_LIKE_A_GPU


def resources_of(ranks: Ranks, device: str, threads: int | None) -> Resources:
    """Plain `cuda` deals a machine's GPUs out to its ranks."""
    place = ranks.place
    threads = place.cores if threads is None else threads
    if (index := gpu_index(device)) is None:
        return Resources(device, threads, machine_memory() // place.neighbours)
    from darknetpy.backends.cuda.gpu import gpu_count, open_gpu

    gpu = open_gpu(index := place.number % max(gpu_count(), 1) if device == "cuda" else index)
    with gpu.current():
        return Resources(f"cuda:{index}", threads, gpu.free_bytes())
