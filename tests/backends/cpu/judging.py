"""The ways in which the cpu back end runs a graph for judging."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from darknetpy.backends.cpu import parameters, program, thread_pool
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.memory import aligned_zeros
from tests.backends.judging import GUARD, placing_apart, run


@contextmanager
def guarded():
    """Gives every buffer a place of its own between NaNs, and checks that those survive. So does the workspace."""
    spans, arenas, workspaces = [], [], []

    def nans(size, into, guard=0):
        array = aligned_zeros(size + 2 * guard)
        array[:] = np.nan
        into.append(array)
        return array[guard : guard + size]

    pool = thread_pool.ThreadPool(1)
    with (
        patch.object(program, "shared_pool", lambda count: pool),
        patch.object(parameters, "shared_pool", lambda count: pool),
        patch.object(program, "place_buffers", placing_apart(spans)),
        patch.object(program, "aligned_zeros", lambda size: nans(size, arenas)),
        patch.object(thread_pool, "aligned_zeros", lambda size: nans(size, workspaces, GUARD)),
    ):
        yield
    for span in spans:
        arenas[-1][span] = np.nan
    assert np.isnan(arenas[-1]).all(), "a kernel wrote outside its buffers"
    for workspace in workspaces:
        assert np.isnan(workspace[:GUARD]).all() and np.isnan(workspace[-GUARD:]).all(), "scratch memory overran"


def results(graph, seed):
    """On one thread between guards, and on three."""
    with guarded():
        apart = run(CpuStore(graph, 1), graph, seed)
    return apart, run(CpuStore(graph, 3), graph, seed)
