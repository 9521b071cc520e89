"""Muon's step, on every back end."""

from dataclasses import replace

import numpy as np
import pytest

from darknetpy import Trainer
from darknetpy.backends import create_store
from darknetpy.backends.cpu import program
from darknetpy.backends.cpu import store as cpu_store
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.backends.updates import Method, Update
from tests.backends.cpu.judging import guarded
from tests.nets import inputs_for, model_of, network_of, values_of

RULE = Update(Method.ADAM, 0.1, scale=0.5, decay=0.05, mu=0.9, rho=0.8, epsilon=1e-3, muon_lr=0.02)
NET = "width=6 height=4 channels=3 adam=1 muon=1"
LAYERS = [
    f"conv filters={filters} size={size} pad=1 batch_normalize=1 {keys}"
    for filters, size, keys in [(1, 1, ""), (19, 3, ""), (96, 3, "learning_rate=0.5"), (131, 1, ""), (8, 1, "")]
]


def stepped(store, graph, rule):
    rng, arenas = np.random.default_rng(0), ("values", "gradients", "momentum", "squares")
    for param in (param for param in graph.params() if param.trainable):
        for arena in arenas:
            store.write(param, rng.random(param.shape, np.float32) - 0.5 * (arena != "squares"), arena)
    store.update(rule)
    layers = (param for param in graph.params() if param.layer >= rule.frozen_layers)
    found = [store.read(param, arena) for param in layers for arena in arenas]
    return np.concatenate([*found, *map(store.read, graph.params())], axis=None)


@pytest.mark.parametrize("rule", [RULE, replace(RULE, l1=True), replace(RULE, decay=0, frozen_layers=2)])
def test_it_agrees_with_the_reference(fast_device, rule):
    graph = model_of(*LAYERS, "conv filters=5", net=NET).graph
    expected = stepped(ReferenceStore(graph, np.float64), graph, rule)
    np.testing.assert_allclose(stepped(create_store(fast_device, graph), graph, rule), expected, atol=2e-5)


def test_the_kernel_stays_in_its_scratch_memory_and_ignores_the_threads(monkeypatch):
    graph = model_of(*LAYERS, net=NET).graph
    expected = stepped(cpu_store.CpuStore(graph, 3), graph, RULE)
    with guarded():
        monkeypatch.setattr(cpu_store, "shared_pool", program.shared_pool)
        store = cpu_store.CpuStore(graph, 1)
        store.compile(graph).forward(np.zeros(graph.input.nchw, np.float32))
        np.testing.assert_array_equal(stepped(store, graph, RULE), expected)


def test_the_step_keeps_the_directions_and_evens_out_their_sizes():
    graph = model_of("conv filters=4 size=3 batch_normalize=1", net=NET).graph
    store, rng = ReferenceStore(graph), np.random.default_rng(0)
    (weights,) = (param for param in graph.params() if param.uses_muon)
    left, _, right = np.linalg.svd(rng.normal(size=(4, 27)), full_matrices=False)
    store.write(weights, left * [30, 10, 3, 1] @ right, "gradients")
    store.update(RULE)
    step = left.T @ -store.read(weights).reshape(4, 27) @ right.T / (RULE.muon_lr * 27**0.5)
    assert abs(step - np.diag(np.diag(step))).max() < 1e-3 and all(0.65 < size < 1.25 for size in np.diag(step))


@pytest.mark.parametrize(
    ("keys", "layer", "expected"),
    [
        ("", "batch_normalize=1", True),
        ("", "", False),
        ("", "batch_normalize=1 groups=3", False),
        ("solver=sgd", "batch_normalize=1", False),
    ],
)
def test_it_takes_only_whole_filters_before_batch_norm_and_only_with_adam(keys, layer, expected):
    params = model_of(f"conv filters=3 {layer}", net=f"{NET} {keys}").graph.params()
    assert [param.name for param in params if param.uses_muon] == ["weights"] * expected


def test_global_statistics_stay_while_the_layer_learns():
    net = network_of(f"{LAYERS[1]} use_global_stats=1", "avgpool", "softmax", net=f"{NET} batch=2")
    before = values_of(net, 0)
    Trainer(net).step(inputs_for(net.model), [0, 1])
    changed = {name for name, values in values_of(net, 0).items() if (values != before[name]).any()}
    assert changed == {"weights", "scales", "biases"}
