"""The algorithms that only the cpu back end has."""

from functools import partial

import numpy as np
import pytest

from darknetpy.backends.cpu.lowering import direct, narrow_conv, winograd
from darknetpy.graph.ops import Add, Pool
from darknetpy.jit.target import LANES
from tests.backends import judging
from tests.backends.cpu.judging import results

check = partial(judging.check, results)


@pytest.fixture
def winograd_calls(monkeypatch):
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args, **kwargs: calls.append(1) or convolve(*args, **kwargs))
    return calls


@pytest.mark.parametrize("padding", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("batch", "shape", "filters"),
    [(1, (16, 13, 11), 16), (3, (48, 21, 30), 80), (2, (144, 37, 26), 112), (2, (272, 21, 23), 256)],
)
def test_winograd(batch, shape, filters, padding, winograd_calls):
    check(lambda b, x: b.conv(x, filters, padding=(padding, padding)), batch, shape)
    assert winograd_calls


@pytest.mark.parametrize(("batch", "shape", "filters"), [(1, (48, 13, 11), 80), (2, (272, 21, 23), 256)])
def test_winograd_with_tiles_that_the_threads_share(batch, shape, filters, winograd_calls, monkeypatch):
    monkeypatch.setattr(winograd, "_without_sharing", lambda *_: None)
    check(lambda b, x: b.conv(x, filters), batch, shape)
    assert winograd_calls


@pytest.mark.parametrize("padding", [(0, 0), (1, 1), (0, 2)])
@pytest.mark.parametrize(
    ("batch", "shape", "filters"), [(1, (32, 39, 47), 64), (3, (48, 32, 55), 80), (2, (272, 31, 32), 256)]
)
def test_winograd_with_stride_2(batch, shape, filters, padding, winograd_calls):
    def build(b, x):
        return b.activate(b.batch_norm(b.conv(x, filters, stride=(2, 2), padding=padding)), "swish")

    check(build, batch, shape)
    assert winograd_calls


@pytest.mark.parametrize("activation", ["leaky", "mish"])
@pytest.mark.parametrize(("batch", "shape"), [(8, (16, 13, 13)), (7, (80, 5, 9)), (3, (32, 13, 6)), (23, (16, 5, 5))])
def test_winograd_on_a_canvas_of_images(batch, shape, activation, monkeypatch):
    tilings, choose = [], winograd.best_tiling
    monkeypatch.setattr(winograd, "best_tiling", lambda *args, **kw: tilings.append(choose(*args, **kw)) or tilings[-1])
    check(lambda b, x: b.activate(b.batch_norm(b.conv(x, 80)), activation), batch, shape)
    assert any(tiling.down.is_canvas for tiling in tilings)


@pytest.mark.parametrize(("stride", "pooled"), [(1, False), (1, True), (2, False)])
@pytest.mark.parametrize("sides", [(13, 14), (14, 15), (15, 13), (10, 18), (17, 16)])
def test_the_last_tiles_leave_out_planes(sides, stride, pooled, monkeypatch):
    tilings, choose = [], winograd.best_tiling

    def without_canvas(g, batch, **options):
        tilings.append(choose(g, batch, **options | {"canvas": False}))
        return tilings[-1]

    def build(b, x):
        y = b.activate(b.batch_norm(b.conv(x, 64, stride=(stride, stride))), "leaky")
        return b(Pool.darknet(2, (2, 2), 1), y) if pooled else y

    monkeypatch.setattr(winograd, "best_tiling", without_canvas)
    monkeypatch.setattr(winograd, "suits", lambda g, batch: True)
    check(build, 3, (32, *(side * stride for side in sides)))
    assert any(tiling.products < tiling.total * len(tiling.needed) for tiling in tilings)


@pytest.mark.parametrize(("channels", "size"), [(32, (3, 3)), (7, (1, 1)), (4, (1, 1))])
def test_an_activation_after_a_shortcut(channels, size):
    check(lambda b, x: b.activate(b(Add(), b.bias(b.conv(x, channels, size)), x), "mish"), 2, (channels, 15, 16))


@pytest.mark.parametrize("filters", [LANES // 4, LANES // 2])
def test_few_filters_with_pooling(filters):
    def build(b, x):
        return b(Pool.darknet(2, (2, 2), 1), b.activate(b.batch_norm(b.conv(x, filters)), "leaky"))

    check(build, 3, (3, 10, 24))


def test_winograd_adds_to_a_gradient_that_has_other_sources(winograd_calls):
    check(lambda b, x: [b.conv(x, 32), b.conv(x, 16)], 2, (32, 14, 9))
    assert winograd_calls


def test_blocks_smaller_than_the_problem(monkeypatch):
    """Shrinks the cache sizes, so that a small layer takes the paths of a large one."""
    for name in ("_STRIP", "_STRIP_WITH_LARGE_WEIGHTS", "_WEIGHT_BLOCK", "_GRADIENT_ROWS"):
        monkeypatch.setattr(direct, name, 1024)
    check(lambda b, x: b.activate(b.batch_norm(b.conv(x, 150, stride=(2, 2))), "swish"), 2, (23, 35, 29))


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
    rng, calls, convolve = np.random.default_rng(seed), [], narrow_conv.convolve
    monkeypatch.setattr(narrow_conv, "convolve", lambda *args: calls.append(1) or convolve(*args))
    channels, filters, stride, padding = rng.integers(1, [10, LANES // 2 + 1, 3, 4]).tolist()
    size, columns = (int(rng.integers(1, 5)), int(rng.integers(3, 6))), 2 * int(rng.integers(3, 10))
    shape = (channels, int(rng.integers(4, 9)), (columns - 1) * stride + size[1] - 2 * (padding - 1))

    def build(b, x):
        y = b.conv(x, filters, size, (1, stride), (padding - 1, padding - 1))
        return b.activate((b.batch_norm, b.bias, b.bias)[seed % 3](y), ("leaky", "tanh", "mish")[seed % 3])

    check(build, 3, shape, seed)
    assert calls


@pytest.mark.parametrize(
    ("shape", "filters", "size", "stride", "run"),
    [
        ((6, 14, 13), 16, (5, 5), (1, 1), 6),
        ((1, 9, 23), 11, (3, 5), (2, 1), 5),
        ((2, 7, 6), 9, (1, 3), (1, 2), 6),
        ((35, 8, 9), 13, (3, 3), (1, 1), 5),
    ],
)
def test_narrow_microkernels_address_runs_of_a_window_at_once(shape, filters, size, stride, run, monkeypatch):
    asked, get_microkernel = set(), direct.get_microkernel
    monkeypatch.setattr(direct, "get_microkernel", lambda *args: asked.update(args[3:4]) or get_microkernel(*args))
    monkeypatch.setattr(direct, "_WEIGHT_BLOCK", 1024)
    check(lambda b, x: b.activate(b.bias(b.conv(b.bias(x), filters, size, stride)), "tanh"), 3, shape)
    if LANES < 16:
        pytest.skip("the results are right, but only AVX-512 has narrow microkernels")
    assert {(1, run), (run, 1)} <= asked
