"""Weights that mixed inference splits in place into a bfloat16 and a remainder."""

import gc
import tracemalloc

import numpy as np
import pytest

from darknetpy.backends.cpu.kernels.halves import set_halved
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.updates import Method, Update
from darknetpy.graph.graph import FLOAT32, MIXED, Node, Tensor
from darknetpy.graph.ops import Add, GlobalAverage
from darknetpy.jit.target import LANES, TARGET
from tests.backends import judging
from tests.backends.cpu.judging import results
from tests.backends.cpu.test_mixed_precision import ERROR, in_float64, relative_error
from tests.backends.cpu.test_recovery import interruptions

GUARD = 64
needs_pairs = pytest.mark.skipif(not TARGET.fast_pairs, reason="mixed precision is float32 on this processor")


def halve_and_join(bits):
    """Take bits as (panels, pairs, 2, width). Return the bfloat16 values in that shape, and the joined bits."""
    panels, pairs, _, width = bits.shape
    memory = np.pad(bits.ravel(), GUARD, constant_values=7)
    shapes, is_halved, states = np.array([GUARD, panels, pairs, width]), np.zeros(1, np.int64), []
    for wanted in (1, 1, 0, 0):
        set_halved.run(1, memory.view(np.float32), shapes, is_halved, np.array([wanted]))
        assert is_halved[0] == wanted and (memory[:GUARD] == 7).all() and (memory[-GUARD:] == 7).all()
        states.append(memory[GUARD:-GUARD].copy())
    upper = states[1].view(np.uint16).reshape(panels, 2, pairs, width, 2)[:, 0].swapaxes(2, 3)
    return (upper.astype(np.uint32) << 16).view(np.float32), states[3].reshape(bits.shape)


@pytest.mark.parametrize(("panels", "pairs", "vectors"), [(1, 1, 1), (3, 2, 5), (2, 37, 3), (1, 64, 2)])
def test_every_number_comes_back_and_its_half_is_the_nearest_bfloat16(panels, pairs, vectors):
    bits = np.random.default_rng(pairs).integers(2**32, size=(panels, pairs, 2, vectors * LANES), dtype=np.uint32)
    bits[np.isnan(bits.view(np.float32))] = 0
    bits[..., :4] = np.float32([-0.0, np.inf, -np.inf, 1e-45]).view(np.uint32)
    rounded, joined = halve_and_join(bits)
    np.testing.assert_array_equal(joined, bits)
    assert (abs(rounded.view(np.uint32).astype(np.int64) - bits) <= 2**15).all()


def test_a_nan_stays_one():
    bits = np.resize(np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0xFFC00000]), (1, 3, 2, LANES))
    rounded, joined = halve_and_join(bits)
    assert np.isnan(rounded).all() and np.isnan(joined.view(np.float32)).all()


def test_weights_that_were_float16_do_not_grow():
    values = np.random.default_rng(0).uniform(1, 2, (1, 4096, 2, LANES)).astype(np.float16).astype(np.float32)
    assert abs(np.mean(halve_and_join(values.view(np.uint32))[0] - values)) < 5e-5


def layers(side=13, precision=MIXED, training=False):
    """Small and large Winograd filters with both strides, 1x1 layers, groups, a 5x5 window and a dense layer."""
    b = judging.Builder(1, (3, 2 * side, 2 * side), training)
    y = b.conv(b.conv(b.conv(b.x, 32), 64), 256, (1, 1))
    y = b.conv(b.conv(b.conv(y, 256, stride=(2, 2)), 272), 90, (1, 1), groups=2)
    y = b.conv(b(GlobalAverage(), b.conv(y, 80, (5, 5))), 1001, (1, 1))
    b.graph.outputs, b.graph.precision = [y], precision
    return b.graph


def filled(graph):
    store = CpuStore(graph, 2)
    for param in graph.params():
        store.write(param, param.init(np.random.default_rng(0), param.shape))
    return store


def answer(compiled, graph):
    compiled.forward(np.random.default_rng(1).standard_normal(graph.input.nchw, np.float32))
    return compiled.copy_output(graph.outputs[0])


def step(store, graph):
    store.write(graph.params()[2], np.ones(graph.params()[2].shape), "gradients")
    store.update(Update(Method.DARKNET, 0.01))


def run_other(**options):
    def use(store, graph):
        other = layers(**options)
        return answer(store.compile(other), other)

    return use


USES = {
    "read": lambda store, graph: [store.read(param) for param in graph.params()],
    "write": lambda store, graph: store.write(graph.params()[2], np.full((3, 64), 0.1), rows=range(5, 8)),
    "update": step,
    "average": lambda store, graph: (store.lerp("squares", "values", 1), store.read(graph.params()[2], "squares")),
    "shrink": lambda store, graph: store.lerp("values", "squares", 0.25),
    "is finite": lambda store, graph: store.is_finite(),
    "float32": run_other(precision=FLOAT32),
    "training": run_other(training=True),
    "another size": run_other(side=3),
}


@needs_pairs
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_no_use_of_a_store_can_tell_that_inference_ran_before(use):
    graph = layers()
    used, fresh = filled(graph), filled(graph)
    compiled = used.compile(graph)
    answer(compiled, graph)
    assert used.arenas["values"].tobytes() != fresh.arenas["values"].tobytes()
    np.testing.assert_equal(use(used, graph), use(fresh, graph))
    np.testing.assert_array_equal(answer(compiled, graph), answer(fresh.compile(graph), graph))
    assert used.whole().tobytes() == fresh.whole().tobytes()


@needs_pairs
def test_a_program_that_has_run_before_finds_its_weights_as_it_needs_them():
    graphs = layers(), layers(precision=FLOAT32), layers(side=3)
    store = filled(graphs[0])
    programs = [(store.compile(graph), graph) for graph in graphs]
    np.testing.assert_equal(*([answer(*each) for each in programs] for _ in range(2)))


@needs_pairs
def test_two_input_sizes_in_turn_leave_the_weights_as_they_are():
    store, states = filled(layers()), set()
    for graph in (layers(), layers(side=3)):
        answer(store.compile(graph), graph)
        states.add(store.arenas["values"].tobytes())
    assert len(states) == 1


@needs_pairs
@pytest.mark.parametrize("side", [3, 13])
def test_halved_weights_give_the_reference_results(side):
    graph = layers(side)
    expected = judging.run(in_float64(graph), graph, 0)["output 0"]
    for found in results(graph, 0):
        assert relative_error(found["output 0"], expected) < 2 * ERROR


@needs_pairs
@pytest.mark.parametrize("batch", [1, 3, 4, 5])
def test_a_dense_layer_on_few_images_needs_no_copy_of_its_weights(batch):
    b = judging.Builder(batch, (2064, 1, 1), training=False)
    b.graph.outputs, b.graph.precision = [b.bias(b.conv(b.x, 3 * 301, (1, 1), groups=3))], MIXED
    expected = judging.run(in_float64(b.graph), b.graph, 0)["output 0"]
    for found in results(b.graph, 0):
        assert relative_error(found["output 0"], expected) < ERROR
    assert batch > 4 or peak_bytes(b.graph) < b.graph.params()[0].size


@needs_pairs
def test_shared_weights_serve_a_float32_reader_too():
    b = judging.Builder(1, (32, 9, 9), training=False)
    y = b.conv(b.x, 32, (1, 1))
    again, first = Tensor(1, y.shape), b.graph.nodes[-1]
    b.graph.nodes.append(Node(first.op, (y,), first.params, again, first.layer))
    b.graph.outputs, b.graph.precision = [b(Add(), again, b.x)], MIXED
    expected = judging.run(in_float64(b.graph), b.graph, 0)["output 0"]
    assert relative_error(judging.run(CpuStore(b.graph, 2), b.graph, 0)["output 0"], expected) < ERROR


@needs_pairs
def test_ctrl_c_never_damages_the_weights():
    graph = layers(side=3)
    store = filled(graph)
    compiled, before = store.compile(graph), store.whole().tobytes()
    expected = answer(compiled, graph)

    def halve_and_read(_):
        answer(compiled, graph)
        store.read(graph.params()[0])

    for _ in interruptions(store.whole, halve_and_read, {"_start", "halve", "whole", "run_kernel"}):
        np.testing.assert_array_equal(answer(compiled, graph), expected)
        assert store.whole().tobytes() == before


def peak_bytes(graph):
    answer(filled(graph).compile(graph), graph)  # This compiles the kernels.
    store = filled(graph)
    gc.collect()
    tracemalloc.start()
    answer(store.compile(graph), graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.skipif(not TARGET.bfloat16, reason="without bfloat16, the tensors stay float32")
def test_mixed_inference_takes_less_memory_than_float32():
    assert peak_bytes(layers(26)) < peak_bytes(layers(26, FLOAT32))
