import numpy as np
import pytest

from darknetpy.backends.cpu.lowering import direct, neighbours, winograd
from darknetpy.backends.cpu.target import LANES
from darknetpy.backends.ops import Add, Dense, Local, MaxPool
from tests.backends.cpu.judging import check

HALVE = MaxPool(2, (2, 2), 1)


@pytest.fixture
def winograd_calls(monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args, **kwargs: calls.append(1) or convolve(*args, **kwargs))
    return calls


@pytest.mark.parametrize("seed", range(60))
def test_random_convolution(seed):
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
def test_pointwise(batch, shape, filters, groups):
    check(lambda b, x: b.activate(b.bias(b.conv(x, filters, (1, 1), groups=groups)), "tanh"), batch, shape)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(5, 1, 1), (17, 2, 7), (35, 9, 2), (8, 12, 10)])
def test_depthwise_3x3(shape, stride):
    def build(b, x):
        return b.activate(b.batch_norm(b.conv(x, shape[0], stride=(stride, stride), groups=shape[0])), "leaky")

    check(build, 5, shape)


@pytest.mark.parametrize("padding", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("batch", "shape", "filters"),
    [(1, (16, 13, 11), 16), (3, (48, 21, 30), 80), (2, (144, 37, 26), 112), (2, (272, 21, 23), 256)],
)
def test_winograd(batch, shape, filters, padding, winograd_calls):
    check(lambda b, x: b.conv(x, filters, padding=(padding, padding)), batch, shape)
    assert winograd_calls


@pytest.mark.parametrize("activation", ["leaky", "mish"])
@pytest.mark.parametrize(("batch", "shape"), [(8, (16, 13, 13)), (7, (80, 5, 9)), (3, (32, 13, 6)), (23, (16, 5, 5))])
def test_winograd_on_a_sheet_of_images(batch, shape, activation, monkeypatch):
    tilings, choose = [], winograd._tiles
    monkeypatch.setattr(winograd, "_tiles", lambda *args, **kw: tilings.append(choose(*args, **kw)) or tilings[-1])
    check(lambda b, x: b.activate(b.batch_norm(b.conv(x, 80)), activation), batch, shape)
    assert any(tiles.sheet_columns for tiles in tilings)


def test_winograd_adds_to_a_gradient_that_has_other_sources(winograd_calls):
    check(lambda b, x: [b.conv(x, 32), b.conv(x, 16)], 2, (32, 14, 9))
    assert winograd_calls


@pytest.mark.parametrize("norm", ["bias", "batch_norm"])
@pytest.mark.parametrize(
    ("shape", "groups", "size"),
    [((3, 10, 6), 1, 3), ((21, 6, 14), 1, 1), ((32, 10, 14), 1, 3), ((32, 42, 38), 1, 3), ((19, 8, 6), 19, 5)],
)
class TestFusedChains:
    def stem(self, b, x, norm, groups, size):
        return getattr(b, norm)(b.conv(x, x.shape.c, (size, size), groups=groups))

    @pytest.mark.parametrize("activation", ["linear", "mish"])
    def test_shortcut(self, norm, shape, groups, size, activation):
        check(lambda b, x: b(Add(), b.activate(self.stem(b, x, norm, groups, size), activation), x), 2, shape)

    def test_pooling(self, norm, shape, groups, size):
        check(lambda b, x: b(HALVE, b.activate(self.stem(b, x, norm, groups, size), "leaky")), 2, shape)


def test_blocks_smaller_than_the_problem(monkeypatch):
    """Shrinks the cache sizes, so that a small layer takes the paths of a large one."""
    for name in ("_STRIP", "_STRIP_BESIDE_LARGE_BANK", "_BANK_BLOCK", "_GRADIENT_ROWS"):
        monkeypatch.setattr(direct, name, 1024)
    check(lambda b, x: b.activate(b.batch_norm(b.conv(x, 150, stride=(2, 2))), "swish"), 2, (23, 35, 29))


@pytest.mark.parametrize(("batch", "shape", "outputs"), [(1, (7, 1, 1), 1), (3, (19, 3, 5), 77), (9, (130, 4, 4), 150)])
def test_dense(batch, shape, outputs):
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
def test_local(shape, op):
    def build(b, x):
        _, h, w = op.output_shape(x.shape)
        weights = b.weights(h * w, op.filters, shape[0], op.size, op.size, fan_in=shape[0] * op.size**2)
        return b(op, x, params=[weights, b.param((op.filters, h * w))])

    check(build, 3, shape)


@pytest.mark.parametrize("seed", range(12))
def test_few_channels_without_padding(seed):
    rng = np.random.default_rng(seed)
    channels, filters = int(rng.integers(1, 9)), int(rng.integers(1, 20))
    size, stride = (tuple(rng.integers(low, high, 2).tolist()) for low, high in ((2, 12), (1, 4)))
    shape = (channels, *(np.array(size) + rng.integers(0, 14, 2) * (seed % 4 > 0)).tolist())

    def build(b, x):
        y = b.conv(x, filters, size, stride, (0, 0))
        return [b.activate(b.batch_norm(y) if seed % 4 == 1 else b.bias(y), "tanh"), b.conv(x, 3, size, padding=(0, 0))]

    check(build, 4, shape, seed)


@pytest.mark.parametrize("seed", range(24))
def test_neighbours_share_a_vector_where_filters_are_few(seed, monkeypatch):
    rng, calls, convolve = np.random.default_rng(seed), [], neighbours.convolve
    monkeypatch.setattr(neighbours, "convolve", lambda *args: calls.append(1) or convolve(*args))
    channels, filters, stride, padding = rng.integers(1, [10, LANES // 2 + 1, 3, 4]).tolist()
    size, columns = (int(rng.integers(1, 5)), int(rng.integers(3, 6))), 2 * int(rng.integers(3, 10))
    shape = (channels, int(rng.integers(4, 9)), (columns - 1) * stride + size[1] - 2 * (padding - 1))

    def build(b, x):
        y = b.conv(x, filters, size, (1, stride), (padding - 1, padding - 1))
        return b.activate((b.batch_norm, b.bias, b.bias)[seed % 3](y), ("leaky", "tanh", "mish")[seed % 3])

    check(build, 3, shape, seed)
    assert calls
