import numpy as np
import pytest

from darknetpy.graph.ops import Add, Dense, Local, Pool

HALVE = Pool.darknet(2, (2, 2), 1)


@pytest.mark.parametrize("seed", range(60))
def test_random_convolution(check, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    groups, channels, filters = pick((1, 3, 17), (1, 1, 1), (1, 19, 70), (1, 33, 5), (3, 5, 7), (2, 17, 35), (21, 1, 1),
                                     (5, 1, 1), (4, 1, 2), (4, 3, 1), (1, 40, 131))  # fmt: skip
    size, stride = (pick(1, 1, 2, 3, 5), pick(1, 1, 3, 4)), (pick(1, 1, 2, 3), pick(1, 1, 2))
    padding, dilation = (pick(0, 0, 1, 2), pick(0, 0, 1, 3)), pick(1, 1, 2)
    shape = (groups * channels, *(dilation * (k - 1) + int(rng.integers(1, 14)) for k in size))
    check(lambda b, x: b.conv(x, groups * filters, size, stride, padding, dilation, groups), pick(1, 2, 3), shape, seed)


@pytest.mark.parametrize(
    ("batch", "shape", "filters", "groups"),
    [(1, (37, 5, 3), 255, 1), (3, (256, 11, 13), 19, 1), (2, (18, 17, 19), 27, 3), (1, (1700, 9, 3), 130, 1)],
)
def test_pointwise(check, batch, shape, filters, groups):
    check(lambda b, x: b.activate(b.bias(b.conv(x, filters, (1, 1), groups=groups)), "tanh"), batch, shape)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(5, 1, 1), (17, 2, 7), (35, 9, 2), (8, 12, 10)])
def test_depthwise_3x3(check, shape, stride):
    def build(b, x):
        return b.activate(b.batch_norm(b.conv(x, shape[0], stride=(stride, stride), groups=shape[0])), "leaky")

    check(build, 5, shape)


@pytest.mark.parametrize("norm", ["bias", "batch_norm"])
@pytest.mark.parametrize(
    ("shape", "groups", "size"),
    [((3, 10, 6), 1, 3), ((21, 6, 14), 1, 1), ((32, 10, 14), 1, 3), ((32, 42, 38), 1, 3), ((19, 8, 6), 19, 5)],
)
class TestFusedChains:
    def stem(self, b, x, norm, groups, size):
        return getattr(b, norm)(b.conv(x, x.shape.c, (size, size), groups=groups))

    @pytest.mark.parametrize("activation", ["linear", "mish"])
    def test_shortcut(self, check, norm, shape, groups, size, activation):
        check(lambda b, x: b(Add(), b.activate(self.stem(b, x, norm, groups, size), activation), x), 2, shape)

    def test_pooling(self, check, norm, shape, groups, size):
        check(lambda b, x: b(HALVE, b.activate(self.stem(b, x, norm, groups, size), "leaky")), 2, shape)


@pytest.mark.parametrize(("batch", "shape", "outputs"), [(1, (7, 1, 1), 1), (3, (19, 3, 5), 77), (9, (130, 4, 4), 150)])
def test_dense(check, batch, shape, outputs):
    def build(b, x):
        return b.bias(b(Dense(outputs), x, params=[b.weights(outputs, x.shape.size, fan_in=x.shape.size)]))

    check(build, batch, shape)


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        ((5, 6, 7), Local(3, 3, 1, 1)),
        ((17, 7, 5), Local(35, 2, 2)),
        *(((1, 4, 5), op) for op in (Local(1, 1), Local(1, 3, 1, 1), Local(2, 2))),
        ((2, 4, 5), Local(1, 2)),
    ],
)
def test_local(check, shape, op):
    def build(b, x):
        _, h, w = op.output_shape(x.shape)
        weights = b.weights(h * w, op.filters, shape[0], op.size, op.size, fan_in=shape[0] * op.size**2)
        return b(op, x, params=[weights, b.param((op.filters, h * w))])

    check(build, 3, shape)
