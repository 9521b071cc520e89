"""The reference solvers against updates worked out by hand."""

import numpy as np
import pytest

from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.backends.updates import Method, Update
from darknetpy.graph.graph import Graph, Param, Shape, Tensor
from darknetpy.graph.ops import Bias
from darknetpy.layers.parts import constant

PARAMS = [
    Param(0, "decayed", (1,), constant(0), decay=True),
    Param(1, "slow", (1,), constant(0), lr_mult=0.5),
    Param(2, "frozen", (1,), constant(0), trainable=False, decay=True),
]


@pytest.fixture
def store():
    graph = Graph(Tensor(1, Shape(1, 1, 1)))
    for param in PARAMS:
        graph.apply(Bias(), graph.input, params=[param])
    store = ReferenceStore(graph, np.float64)
    for param in PARAMS:
        store.write(param, np.ones(1))
    return store


def step(store, rule, gradient):
    for param in PARAMS:
        store.write(param, np.full(1, gradient), "gradients")
    store.update(rule)
    assert not any(store.read(param, "gradients") for param in PARAMS)
    return [store.read(param)[0] for param in PARAMS]


def test_sgd(store):
    rule = Update(Method.DARKNET, lr=0.1, mu=0.5, decay=1.0, scale=0.25)
    assert step(store, rule, 4) == pytest.approx([0.8, 0.95, 1])
    assert step(store, rule, 8) == pytest.approx([0.8 - 0.1 * (1 + 2 + 0.8), 0.95 - 0.05 * (0.5 + 2), 1])


def test_blending_and_finiteness(store):
    store.lerp("average", "values", 0.25)
    store.write(PARAMS[0], np.full(1, np.inf))
    assert not store.is_finite()
    store.lerp("values", "average", 1)
    assert store.is_finite() and store.read(PARAMS[0]) == 0.25
