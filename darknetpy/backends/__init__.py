"""Back ends run graphs. `cpu` and `cuda` are the fast ones, and are tested against `reference`, in plain NumPy."""

from numbers import Integral

from darknetpy.backends.base import Store
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Graph
from darknetpy.system import gpu_index

MAX_THREADS = 1024


def create_store(device: str, graph: Graph, threads: int | None = None) -> Store:
    """Return a zeroed store for the graph's parameters. `threads` defaults to the cores that the process may use."""
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREADS):
        raise DarknetError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    if (index := gpu_index(device)) is not None:
        from darknetpy.backends.cuda.gpu import open_gpu
        from darknetpy.backends.cuda.self_check import check_against_cpu
        from darknetpy.backends.cuda.store import CudaStore

        check_against_cpu(open_gpu(index), index)
        return CudaStore(graph, index)
    if device == "cpu":
        from darknetpy.backends.cpu.store import CpuStore

        return CpuStore(graph, threads)
    from darknetpy.backends.reference.store import ReferenceStore

    return ReferenceStore(graph)
