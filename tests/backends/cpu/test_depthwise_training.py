"""A 3x3 depthwise convolution that is trained together with the batch norms on both sides of it."""

import numpy as np
import pytest

from darknetpy.backends.cpu.lowering import depthwise
from darknetpy.graph.ops import Add
from tests.backends import judging
from tests.backends.cpu.judging import results


@pytest.fixture
def fused(monkeypatch):
    calls, backward = [], depthwise.DepthwiseLowering.backward
    monkeypatch.setattr(depthwise.DepthwiseLowering, "backward", lambda *args: calls.append(1) or backward(*args))
    return calls


def expanded(b, x, channels, activation="leaky"):
    return b.activate(b.batch_norm(b.conv(x, channels, (1, 1))), activation)


def filtered(b, x, stride=1, activation="leaky"):
    return b.activate(b.batch_norm(b.conv(x, x.shape.c, stride=(stride, stride), groups=x.shape.c)), activation)


@pytest.mark.parametrize("seed", range(30))
def test_random_shapes(seed, fused, monkeypatch):
    rng = np.random.default_rng(seed)
    channels, height, width = rng.integers([2, 1, 3], [50, 20, 14]).tolist()
    before, after = rng.choice(["leaky", "relu", "linear"]), rng.choice(["leaky", "linear", "mish", "relu6"])
    if seed % 3 == 0:  # several bands in each image
        monkeypatch.setattr(depthwise, "_FORWARD_FLOATS", 1)
        monkeypatch.setattr(depthwise, "_BACKWARD_FLOATS", 1)

    def build(b, x):
        return filtered(b, expanded(b, x, channels, before), 1 + seed % 2, after)

    judging.check(results, build, 3, (5, height, width), seed)
    assert fused


def test_two_in_a_row_with_a_shortcut(fused):
    def build(b, x):
        return b(Add(), filtered(b, filtered(b, expanded(b, x, 12))), x)

    judging.check(results, build, 2, (12, 9, 7))
    assert len(fused) == 4  # two layers, on one thread and on three


def test_an_input_that_has_another_reader_is_stored(fused):
    def build(b, x):
        shared = expanded(b, x, 20)
        return [filtered(b, shared), shared]

    judging.check(results, build, 2, (3, 6, 7))
    assert not fused
