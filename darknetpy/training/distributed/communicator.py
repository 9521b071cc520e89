"""The ranks (processes) of one run. All must call the collective methods, in the same order."""

import json
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property
from platform import node
from typing import NamedTuple, TypeVar

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.jit.target import TARGET
from darknetpy.system import allowed_cores, core_quota, gpu_index, machine_memory

Value = TypeVar("Value")
CORES_PER_GPU = 100  # a rough equivalent; it only keeps the fast recipe from shrinking the input


class Place(NamedTuple):
    """A rank's share of its machine."""

    local_size: int  # ranks on the machine, including this one
    local_rank: int
    cores: int


class Ranks:
    """The communicator of a single process, and the base of MpiRanks. Only rank 0 keeps time, prints and saves."""

    rank, size = 0, 1

    def gather_bytes(self, data: bytes) -> list[bytes]:
        return [data]

    def start_sum(self, array: np.ndarray) -> None:
        """Start a non-blocking allreduce, which replaces `array` by its sum over the ranks."""

    def advance_sums(self) -> None:
        """Let the pending allreduces make progress, without waiting for them."""

    def finish_sums(self) -> None: ...

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> range:
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        self.start_sum(total := array.copy())
        self.finish_sums()
        return total

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's `value`, which must be JSON-serializable."""
        if self.size == 1:
            return [value]
        return [json.loads(part) for part in self.gather_bytes(json.dumps(value).encode())]

    def broadcast(self, value: Value) -> Value:
        """Broadcast `value` from rank 0."""
        return self.gather(value)[0]

    def barrier(self) -> None:
        self.gather_bytes(b"")

    def check_alike(self, facts: Mapping[str, str]) -> None:
        """Check that the ranks agree on each value. Its key is the error message, with `{ours}` and `{theirs}`."""
        (first_machine, ours), *others = self.gather((node(), facts))
        for message in facts:
            for rank, (machine, theirs) in enumerate(others, 1):
                if ours[message] != theirs.get(message):
                    cause = message.format(ours=ours[message], theirs=theirs.get(message))
                    raise DarknetError(f"rank 0 on {first_machine} and rank {rank} on {machine} {cause}")

    @cached_property
    def place(self) -> Place:
        """This rank's share of its machine. A core that several ranks may use is divided among them."""
        own = allowed_cores()
        here = {rank: cores for rank, (name, cores) in enumerate(self.gather((node(), own))) if name == node()}
        users = Counter(core for cores in here.values() for core in cores)
        share = min(sum(Fraction(1, users[core]) for core in own), core_quota() / len(here))
        return Place(len(here), list(here).index(self.rank), max(int(share), 1))


class Resources(NamedTuple):
    device: str
    threads: int
    memory: int  # bytes

    @property
    def speed(self) -> int:
        """The compute power, as a number of CPU cores."""
        return self.threads if gpu_index(self.device) is None else CORES_PER_GPU

    @property
    def has_bfloat16(self) -> bool:
        return gpu_index(self.device) is None and TARGET.bfloat16


def resources_of(ranks: Ranks, device: str, threads: int | None) -> Resources:
    """Return this rank's device, threads and memory. Plain `cuda` assigns a machine's GPUs round-robin."""
    place = ranks.place
    threads = place.cores if threads is None else threads
    if (index := gpu_index(device)) is None:
        return Resources(device, threads, machine_memory() // place.local_size)
    from darknetpy.backends.cuda.gpu import gpu_count, open_gpu

    gpu = open_gpu(index := place.local_rank % max(gpu_count(), 1) if device == "cuda" else index)
    with gpu.current():
        return Resources(f"cuda:{index}", threads, gpu.free_bytes())
