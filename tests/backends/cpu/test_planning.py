import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.backends import create_store
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.memory import ALIGNMENT, Buffer, place_buffers
from darknetpy.backends.updates import Method, Update
from darknetpy.graph import ops
from darknetpy.system import usable_cores
from tests.backends.judging import Builder, run


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    lives = {Buffer(int(rng.integers(1, 500))): sorted(rng.integers(30, size=2)) for _ in range(40)}
    offsets, size = place_buffers([[each for each, life in lives.items() if step in life] for step in range(30)])
    assert all(offsets[each] % ALIGNMENT == 0 and offsets[each] + each.size <= size for each in lives)
    for a, b in combinations(sorted(lives, key=offsets.get), 2):
        if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
            assert offsets[a] + a.size <= offsets[b]


def chain(depth, training=False):
    b = Builder(2, (16, 40, 40), training)
    b.graph.input_gradient, y = False, b.x
    for _ in range(depth):
        y = b.activate(b.batch_norm(b.conv(y, 16, (1, 1))), "leaky")
    b.graph.outputs = [b(ops.GlobalAverage(), y)]
    return b.graph


def test_inference_memory_does_not_grow_with_depth():
    shallow, deep = (CpuStore(graph).compile(graph).arena_size for graph in (chain(3), chain(30)))
    assert deep == shallow


def test_a_warm_step_allocates_nothing_large():
    graph = chain(3, training=True)
    store, x = CpuStore(graph), np.ones((2, 16, 40, 40), np.float32)
    program = store.compile(graph)

    def step():
        program.forward(x)
        program.backward({graph.outputs[0]: np.ones((2, 16, 1, 1), np.float32)})
        store.update(Update(Method.DARKNET, 0.1, mu=0.9))

    step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_an_input_of_another_shape_never_reaches_a_kernel():
    graph = chain(1)
    with pytest.raises(ValueError, match="shape"):
        CpuStore(graph).compile(graph).forward(np.zeros((2, 16, 40, 39), np.float32))


def test_nets_in_several_python_threads_do_not_disturb_each_other():
    graph = chain(4, training=True)
    expected = [run(CpuStore(graph, 2), graph, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda seed: run(CpuStore(graph, 2), graph, seed), range(8))), expected)


@pytest.mark.parametrize("threads", [0, -1, 2.5, 5000])
def test_an_impossible_number_of_threads_is_refused(threads):
    with pytest.raises(DarknetError, match="threads must be"):
        create_store("cpu", chain(1), threads)


def test_offsets_never_wrap_around():
    assert Plan(1).table((2, 2**31 - 1))[1] == 2**31 - 1
    with pytest.raises(MemoryError):
        Plan(1).table((2, 2**31))


@pytest.mark.parametrize(("limit", "cores"), [("max 100000", 8), ("300000 100000", 3), ("20000 100000", 1)])
def test_a_containers_quota_limits_the_threads(limit, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(8), raising=False)
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr("darknetpy.system.CPU_LIMIT", tmp_path / "cpu.max")
    assert usable_cores() == cores
