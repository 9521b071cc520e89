"""The ways in which the cuda back end runs a graph for judging."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np

from darknetpy.backends.cuda import program, views
from darknetpy.backends.cuda.lowering import conv
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.store import CudaStore
from tests.backends.cuda.simulator import simulated
from tests.backends.judging import placing_apart, run

COPY_STREAMS = (1, 2)


def numbered_nans(size):
    """No two near each other have the same bits, so a NaN that an overrun read and then wrote still shows."""
    return (np.arange(size, dtype=np.uint32) | 0x7FC00000).view(np.float32)


@contextmanager
def guarded(store):
    """Gives every buffer a place of its own between NaNs, and checks that those survive."""
    spans, arenas, reserve = [], [], store._shared.reserve

    def reserve_nans(size):
        if not arenas:
            arenas.append((reserve(size), size))
            store.gpu.write(arenas[0][0], numbered_nans(size))
        return reserve(size)

    with (
        patch.object(program, "place_buffers", placing_apart(spans)),
        patch.object(views, "ALIGNMENT", 1),
        patch.object(store._shared, "reserve", reserve_nans),
    ):
        yield
    with store.gpu.current():
        arena = store.gpu.read(*arenas[0])
    is_changed = arena.view(np.uint32) != numbered_nans(len(arena)).view(np.uint32)
    for span in spans:
        is_changed[span] = False
    assert not is_changed.any(), "a kernel wrote outside its buffers"


def results(graph, seed, on_hardware):
    """With cuDNN between guards, in both layouts; then with cuBLAS alone and, if simulated, in reverse order."""
    found = []
    for channels_last in (False, True):
        with (
            nullcontext() if on_hardware else simulated(),
            patch.object(Plan, "channels_last", channels_last),
            guarded(store := CudaStore(graph)),
        ):
            found.append(run(store, graph, seed))
    with (
        nullcontext() if on_hardware else simulated(eager=COPY_STREAMS, backwards=True),
        patch.object(conv, "cudnn_on", lambda gpu: None),
        patch.object(Plan, "channels_last", graph.training),
    ):
        return *found, run(CudaStore(graph), graph, seed)
