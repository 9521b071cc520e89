"""Rectifiers with any slope and pooling over any windows, against the reference."""

import numpy as np
import pytest

from darknetpy.graph.ops import Add, LeakyRelu, Pool, PRelu
from darknetpy.layers.pooling import count_windows

CHANNELS = (1, 5, 16, 67)


@pytest.mark.parametrize("slope", [0.3, -0.7, 2.5])
def test_a_rectifier_alone_and_between_a_convolution_and_pooling(check, slope):
    def build(b, x):
        fused = b(Pool.darknet(2, (2, 2), 0), b(LeakyRelu(slope), b.bias(b.conv(x, 19))))
        return [fused, b(Add(), b(LeakyRelu(slope), x), x)]

    check(build, 2, (5, 6, 4))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("channels", CHANNELS)
def test_learned_slopes(check, channels, shared):
    def build(b, x):
        slopes = b.param((1 if shared else channels,), -2, 2)
        return [b(PRelu(), x, params=[slopes]) for _ in range(2)]

    check(build, 3, (channels, 7, 5))


@pytest.mark.parametrize("seed", range(16))
def test_pooling_over_random_windows(check, seed):
    rng = np.random.default_rng(seed)
    sides, size = (tuple(rng.integers(low, high, 2).tolist()) for low, high in ((5, 12), (1, 6)))
    stride, padding = tuple(rng.integers(1, 4, 2).tolist()), tuple(rng.integers(size).tolist())
    windows = count_windows(sides, size, stride, padding, ceil=any(padding) and seed % 3 > 0)

    def build(b, x):
        pools = [b(Pool.caffe(average, sides, size, stride, padding, windows), x) for average in (False, True)]
        return [*pools, b(Pool.darknet(size[0], stride, size[0] - 1, average=True), x)]

    check(build, 2, (CHANNELS[seed % 4], *sides), seed)
