"""Convolutions that multiply 16-bit operands, and tensors of bfloat16."""

import numpy as np
import pytest

from darknetpy.backends.cpu.lowering import direct, winograd
from darknetpy.backends.cpu.microkernel import Operands
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.graph.graph import MIXED
from darknetpy.graph.ops import Add, Concat, GlobalAverage, Multiply, Pool, Slice, Upsample
from darknetpy.jit.target import TARGET
from tests.backends import judging
from tests.backends.cpu.judging import results

pytestmark = pytest.mark.skipif(not TARGET.fast_pairs, reason="mixed precision is float32 on this processor")

ERROR = 5e-3  # The root mean square of the error, relative to that of the result. The manual states it.
WINDOWS = {"winograd": {}, "pointwise": {"size": (1, 1)}, "strided": {"stride": (2, 2)}}


@pytest.fixture(autouse=True)
def some_operands_are_paired(monkeypatch):
    used = []
    for module in (direct, winograd):

        def spy(*args, original=module.get_microkernel, **options):
            used.append(original(*args, **options))
            return used[-1]

        monkeypatch.setattr(module, "get_microkernel", spy)
    yield
    assert any(microkernel.operands is not Operands.FLOAT32 for microkernel in used)


def check(build, batch, shape, seed=0):
    judging.check(results, build, batch, shape, seed, tolerance=1e-2, precision=MIXED)


@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize(
    ("batch", "shape", "filters"),
    [(1, (64, 13, 11), 64), (3, (96, 21, 30), 80), (2, (160, 37, 26), 112), (5, (288, 13, 13), 256)],
)
def test_winograd(batch, shape, filters, padding):
    check(lambda b, x: b.conv(x, filters, padding=(padding, padding)), batch, shape)


@pytest.mark.parametrize("seed", range(20))
def test_direct_convolution_of_random_shapes(seed):
    rng = np.random.default_rng(seed)
    size, stride, padding = (tuple(rng.integers(low, high, 2).tolist()) for low, high in ((1, 5), (1, 3), (0, 2)))
    size, stride, padding = ((1, 1), (1, 1), (0, 0)) if seed % 4 == 0 else (size, stride, padding)
    groups, dilation = 1 + (seed % 5 == 0), 1 + (seed % 3 == 0)
    filters = groups * int(rng.choice([49, 64, 75, 96]))
    shape = (groups * int(rng.choice([64, 96])), *rng.integers(15, 24, 2).tolist())
    check(lambda b, x: b.conv(x, filters, size, stride, padding, dilation, groups), 2, shape, seed)


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_batch_norm_shortcut_and_a_gradient_with_two_sources(window):
    def build(b, x):
        y = b.activate(b.batch_norm(b.conv(x, 96, **window)), "mish")
        return b(Add(), y, b.bias(b.conv(x, 96, **window)))

    check(build, 3, (64, 14, 17))


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_fused_pooling(window):
    """Only inference is compared, since a rounding error can move a maximum, and its gradient, to another pixel."""
    b = judging.Builder(2, (64, 20, 16), training=False)
    b.graph.outputs = [b(Pool.darknet(2, (2, 2), 1), b.activate(b.bias(b.conv(b.x, 80, **window)), "leaky"))]
    b.graph.precision = MIXED
    expected = judging.run(ReferenceStore(b.graph, np.float64), b.graph, 0)["output 0"]
    for found in results(b.graph, 0):
        assert relative_error(found["output 0"], expected) < ERROR


def unit(b, x, filters, size=1, stride=1, activation="swish", norm=True, **options):
    y = b.conv(x, filters, (size, size), (stride, stride), **options)
    return b.activate(b.batch_norm(y) if norm else b.bias(y), activation)


def odd_channels(b, x):
    y = unit(b, unit(b, unit(b, x, 7, 3, 2), 19, 3, activation="mish"), 19, 3, groups=19)
    return unit(b, b(Concat(1), b(Slice(3, 11, 1), y), unit(b, y, 5, 5, norm=False)), 64, 3)


def few_filters(b, x):
    y = unit(b, unit(b, x, 16, 3), 4)
    return b(Add(), unit(b, unit(b, y, 8), 4, activation="linear"), y)


def residual_and_gate(b, x):
    y = unit(b, unit(b, x, 32, 5), 64, 3, 2, "tanh", norm=False)
    y = b.activate(b(Add(), b.bias(b.conv(y, 64)), y), "mish")
    return b(Multiply(), y, unit(b, b(GlobalAverage(), y), 64, activation="logistic", norm=False))


def down_and_up(b, x):
    y = unit(b, x, 48, 3)
    small = unit(b, b(Pool.darknet(2, (2, 2), 0, average=True), y), 48, 5, groups=48)
    return b(Add(), b(Upsample(2, 1.0), small), y)


def depthwise_stem(b, x):
    return unit(b, unit(b, unit(b, x, 16, 3), 16, 3, 2, groups=16), 32)


def test_a_depthwise_stem_keeps_a_small_change_of_a_large_value():
    b, found = judging.Builder(1, (3, 20, 20), training=False), []
    y = b.bias(b.conv(b.conv(b.x, 16), 16, groups=16))
    b.graph.outputs, b.graph.precision = [b.conv(b.conv(b.bias(b.conv(y, 64, (1, 1))), 64, (1, 1)), 64, (1, 1))], MIXED
    for store in (on_cpu(b.graph), in_float64(b.graph)):
        rng, params = np.random.default_rng(0), b.graph.params()
        values = [param.init(rng, param.shape).astype(np.float32) for param in params]
        values[2][:] = 1000
        values[4][:] = -1000 * values[3].reshape(64, 16).sum(axis=1)
        for param, each in zip(params, values, strict=True):
            store.write(param, each)
        compiled = store.compile(b.graph)
        compiled.forward(rng.standard_normal((1, 3, 20, 20), np.float32), None)
        found.append(compiled.copy_output(b.graph.outputs[0]))
    assert relative_error(*found) < 2 * ERROR


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("body", [odd_channels, few_filters, residual_and_gate, down_and_up, depthwise_stem])
def test_tensors_between_layers(body, training):
    b = judging.Builder(3, (3, 34, 44), training)
    b.graph.outputs, b.graph.precision = [b.conv(b.bias(b.conv(body(b, b.x), 64, (1, 1))), 49, (1, 1))], MIXED
    expected = judging.run(in_float64(b.graph), b.graph, 0)
    for found in results(b.graph, 0):
        for name, wanted in expected.items():
            assert relative_error(found[name], wanted) < 10 * ERROR, name


@pytest.mark.parametrize("activation", ["swish", "mish"])
def test_the_activations_of_a_16_bit_tensor_are_right_over_their_whole_range(activation):
    x = np.zeros((1, 64, 8, 64), np.float32)
    x[0, 0] = np.r_[
        np.arange(-250, 250) / 8, [-(2.0**n) for n in range(6, 126, 20)], 2.0 ** np.arange(6, 126, 20)
    ].reshape(8, 64)
    b, found = judging.Builder(1, x.shape[1:], training=False), []
    b.graph.outputs, b.graph.precision = [b.conv(b.activate(b.conv(b.x, 64, (1, 1)), activation), 64, (1, 1))], MIXED
    for store in (on_cpu(b.graph), in_float64(b.graph)):
        for param in b.graph.params():
            store.write(param, np.eye(64, dtype=np.float32).reshape(param.shape))
        compiled = store.compile(b.graph)
        compiled.forward(x, None)
        found.append(compiled.copy_output(b.graph.outputs[0]))
    # The float32 kernels cap the exponent, which leaves e**-87 of a hugely negative input.
    is_capped = (x < -(2.0**56)) & (not TARGET.bfloat16)
    assert (abs(found[0][is_capped]) <= 2.0**-125 * abs(x[is_capped])).all()
    np.testing.assert_allclose(*(each[~is_capped] for each in found), rtol=ERROR, atol=1e-20)


def products(store, x, dy, window, weights=None):
    """Return the output of one convolution. With `dy`, also return its two gradients."""
    b = judging.Builder(len(x), x.shape[1:], training=dy is not None)
    y = b.conv(b.x, 64, **window)
    b.graph.outputs, b.graph.precision = [y], MIXED
    store, (param,) = store(b.graph), b.graph.params()
    values = param.init(np.random.default_rng(0), param.shape) if weights is None else np.full(param.shape, weights)
    store.write(param, values.astype(np.float32))
    compiled = store.compile(b.graph)
    compiled.forward(x, np.zeros(len(x), np.uint32))
    if dy is None:
        return compiled.copy_output(y)
    output = compiled.copy_output(y)
    compiled.backward({y: np.ascontiguousarray(dy[:, :, : y.shape.h, : y.shape.w])})
    return output, compiled.input_gradient(), store.read(param, "gradients")


def on_cpu(graph):
    return CpuStore(graph, 2)


def in_float64(graph):
    return ReferenceStore(graph, np.float64)


def relative_error(found, expected):
    return np.linalg.norm(np.float64(found) - expected) / max(np.linalg.norm(np.float64(expected)), 1e-300)


def outliers(rng, shape):
    return rng.standard_normal(shape) * np.where(rng.random(shape) < 1e-3, 1e6, 1)


def one_value(rng, shape):
    values = np.zeros(shape)
    values[0, 3, 4, 4] = -7
    return values


VALUES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "outliers": outliers,
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "one value": one_value,
    "zeros": lambda rng, shape: np.zeros(shape),
    "sparse": lambda rng, shape: np.maximum(rng.standard_normal(shape) - 2, 0),
    "tiny": lambda rng, shape: 1e-25 * rng.standard_normal(shape),
    "huge": lambda rng, shape: 1e25 * rng.standard_normal(shape),
}


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("unusual", ["input", "gradient"])
def test_the_error_is_small_whatever_the_values(window, kind, unusual):
    rng = np.random.default_rng(1)
    x, dy = (
        VALUES[kind if unusual == name else "normal"](rng, (2, channels, 16, 18)).astype(np.float32)
        for name, channels in (("input", 128), ("gradient", 64))
    )
    for found, expected in zip(products(on_cpu, x, dy, window), products(in_float64, x, dy, window), strict=True):
        assert relative_error(found, expected) < ERROR


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("parallel", [False, True])
def test_4096_channels_do_not_overflow(window, parallel):
    """A sum is largest when its operands are parallel."""
    rng = np.random.default_rng(2)
    x, dy = (rng.standard_normal((1, channels, 14, 14), np.float32) for channels in (4096, 64))
    arguments = (np.ones_like(x), np.ones_like(dy), window, -0.5) if parallel else (x, dy, window)
    for found, expected in zip(products(on_cpu, *arguments), products(in_float64, *arguments), strict=True):
        assert relative_error(found, expected) < ERROR


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_shows_in_the_results(window, value):
    """Training relies on this to notice that it has diverged."""
    x, dy = np.ones((2, 128, 16, 16), np.float32), np.ones((2, 64, 16, 16), np.float32)
    x[1, 70, 6, 6] = dy[1, 5, 3, 3] = value
    assert not any(np.isfinite(result).all() for result in products(on_cpu, x, dy, window))


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_an_image_does_not_depend_on_the_others_in_its_batch(window):
    x = np.random.default_rng(3).standard_normal((8, 64, 13, 13), np.float32)
    expected = products(on_cpu, x, None, window)[3]
    x[:3], x[4:] = x[:3] * 1e12, np.nan
    np.testing.assert_array_equal(products(on_cpu, x, None, window)[3], expected)
