"""A net stays usable after Ctrl-C, a lack of memory, or a pass that overflowed."""

import sys
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

from darknetpy import DarknetError, Trainer
from darknetpy.backends.cpu import program, thread_pool
from darknetpy.backends.cpu.kernels.worker import WORKSPACE, WORKSPACE_STEP
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.updates import Method, Update
from tests.backends.judging import Builder
from tests.nets import INPUT, inputs_for, network_of


def interruptions(prepare, action, functions):
    """Yields a fresh `prepare()` after `action` on it was stopped, at each line of these functions in turn."""
    for line in count():
        subject, lines = prepare(), count()

        def trace(frame, event, argument, line=line, lines=lines):
            if event == "line" and next(lines) == line:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_name in functions else None

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            with suppress(KeyboardInterrupt):
                action(subject)
        finally:
            sys.settrace(earlier)
        if next(lines) <= line:
            assert line > 1
            return
        yield subject


def assert_has_workspace(pool, floats):
    pool.run(0, 0, floats)
    assert pool._shared[WORKSPACE] == pool._workspace.ctypes.data
    assert len(pool._workspace) >= pool._shared[WORKSPACE_STEP] >= floats


def small_pool():
    pool = thread_pool.ThreadPool(1)
    pool.run(0, 0, 16)
    return pool


def test_a_workspace_that_could_not_grow_is_not_overrun():
    pool = small_pool()
    with pytest.raises(MemoryError):
        pool.run(0, 0, 2**58)
    assert_has_workspace(pool, 1000)


def test_ctrl_c_while_the_workspace_grows():
    for pool in interruptions(small_pool, lambda pool: pool.run(0, 0, 1000), {"_grow_workspace"}):
        assert_has_workspace(pool, 16)
        assert_has_workspace(pool, 1000)


X = np.ones((1, 3, 4, 4), np.float32)


def normalizer():
    b = Builder(1, X.shape[1:], training=False)
    b.graph.outputs = [b.batch_norm(b.x)]
    store = CpuStore(b.graph, 1)
    for param in b.graph.params():
        store.write(param, np.ones(param.shape))
    return store, b.graph


def answer(compiled, graph):
    compiled.forward(X)
    return compiled.copy_output(graph.outputs[0])


def test_ctrl_c_while_a_program_binds_to_its_arena():
    store, graph = normalizer()
    for compiled in interruptions(lambda: store.compile(graph), lambda each: each.forward(X), {"_start"}):
        np.testing.assert_allclose(answer(compiled, graph), 1, atol=1e-5)


def test_ctrl_c_in_an_update_leaves_nothing_stale(monkeypatch):
    store, graph = normalizer()
    compiled = store.compile(graph)
    answer(compiled, graph)
    store.write(graph.params()[1], np.ones(3), "gradients")
    answer(compiled, graph)
    pool = program.shared_pool(1)

    def run_then_stop(*arguments, run=pool.run):
        run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool, "run", run_then_stop)
        store.update(Update(Method.DARKNET, 0.25))
    np.testing.assert_allclose(answer(compiled, graph), 0.75, atol=1e-5)


@pytest.mark.parametrize("first", ["conv filters=3 size=3 pad=1", "connected output=5", "local filters=3"])
def test_an_overflow_leaves_nothing_behind_in_the_padding_of_filters(first):
    net = network_of(
        f"{first} activation=linear", "connected output=3", "softmax", net=f"{INPUT} batch=2", device="cpu"
    )
    trainer, x = Trainer(net), inputs_for(net.model)
    with np.errstate(all="ignore"), pytest.raises(DarknetError, match="NaN or infinite"):
        trainer.step(x * np.inf, [0, 1])
    trainer.step(x, [0, 1])
    assert net.store.is_finite()
