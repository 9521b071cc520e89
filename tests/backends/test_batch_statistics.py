"""Batch norm where the mean is far from 0, and where it is frozen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknetpy.backends import create_store
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.graph.ops import BatchNorm, Dense, Pool
from tests.backends.judging import Builder

# Each has a batch, an input shape and what comes before the batch norm. Padding would bring the variance up.
PATHS = {
    "alone": (3, (19, 23, 21), lambda b, x: x),
    "alone and narrow": (2, (1, 64, 64), lambda b, x: x),
    "first layer": (3, (3, 24, 23), lambda b, x: b.conv(x, 20, padding=(0, 0))),
    "pointwise": (3, (12, 15, 15), lambda b, x: b.conv(x, 9, (1, 1))),
    "winograd": (3, (16, 25, 24), lambda b, x: b.conv(x, 32, padding=(0, 0))),
    "depthwise": (3, (16, 15, 15), lambda b, x: b.conv(x, 16, padding=(0, 0), groups=16)),
    "connected": (63, (5, 2, 2), lambda b, x: b(Dense(7), x, params=[b.weights(7, 20, fan_in=20)])),
}


def results(make_store, path, x):
    """The variance, the output, the input's gradient and the scales' gradient."""
    builder = Builder(len(x), x.shape[1:], training=True)
    graph = builder.graph
    graph.outputs = [y] = [builder.batch_norm(PATHS[path][2](builder, builder.x))]
    store, rng = make_store(graph), np.random.default_rng(0)
    for param in graph.params():
        store.write(param, param.init(rng, param.shape).astype(np.float32))
    scales, _, _, variance = graph.nodes[-1].params
    store.write(variance, np.zeros(variance.shape))
    program = store.compile(graph)
    program.forward(x)
    output = program.copy_output(y)
    program.backward({y: rng.standard_normal(output.shape, np.float32)})
    return store.read(variance), output, program.input_gradient(), store.read(scales, "gradients")


def compare(device, path, x, variance_tolerance, tolerance):
    expected = results(lambda graph: ReferenceStore(graph, np.float64), path, x)
    found = results(lambda graph: create_store(device, graph, 2), path, x)
    assert_allclose(found[0], expected[0], rtol=variance_tolerance)
    for ours, wanted in zip(found[1:], expected[1:], strict=True):
        assert_allclose(ours, wanted, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize("mean", [1013, -30_000])
@pytest.mark.parametrize("path", PATHS)
def test_a_large_mean_costs_only_the_rounding_of_the_values(fast_device, path, mean):
    batch, shape, _ = PATHS[path]
    x = np.random.default_rng(1).normal(mean, 1, (batch, *shape)).astype(np.float32)
    rounding = abs(mean) * np.finfo(np.float32).eps
    compare(fast_device, path, x, 2 * rounding, (30 if path == "winograd" else 4) * rounding)


@pytest.mark.parametrize("path", ["alone and narrow", "first layer", "winograd"])
def test_a_stray_first_pixel_does_not_spoil_the_variance(fast_device, path):
    batch, shape, _ = PATHS[path]
    x = np.random.default_rng(1).normal(1013, 1, (batch, *shape)).astype(np.float32)
    x[0, :, 0, 0] = 0
    compare(fast_device, path, x, 2e-4, 2e-3)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("filters", [4, 16])
def test_gradients_pass_through_a_frozen_batch_norm(check, filters, pooled):
    def build(b, x):
        params = [b.param((filters,), 0.5, 2.0, trainable=False) for _ in range(4)]
        y = b.activate(b(BatchNorm(momentum=0), b.conv(x, filters), params=params), "leaky")
        return b(Pool.darknet(2, (2, 2), 0), y) if pooled else y

    check(build, 2, (16, 12, 12))
