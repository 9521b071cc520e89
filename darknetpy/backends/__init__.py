"""Back ends run graphs: `reference` is plain NumPy and the judge, `cpu` is the fast one."""

from darknetpy.backends.base import Store
from darknetpy.backends.graph import Graph
from darknetpy.errors import DarknetError

DEVICES = ("cpu", "reference")


def create_store(device: str, graph: Graph, threads: int | None = None) -> Store:
    """A zeroed store for the graph's parameters. `threads` defaults to the cores that the process may use."""
    if device == "cpu":
        from darknetpy.backends.cpu.store import CpuStore

        return CpuStore(graph, threads)
    if device == "reference":
        from darknetpy.backends.reference.store import ReferenceStore

        return ReferenceStore(graph)
    raise DarknetError(f"unknown device {device!r}; choose {' or '.join(DEVICES)}")
