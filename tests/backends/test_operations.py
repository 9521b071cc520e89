import numpy as np
import pytest

from darknetpy.backends import create_store
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.backends.updates import Method, Update
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Param
from darknetpy.graph.ops import Pool
from tests.backends.judging import Builder, run

SHAPES = [(1, 1, 1), (3, 7, 5), (17, 4, 9), (70, 6, 3)]


@pytest.mark.parametrize("kind", list(ops.Activation))
def test_activation(check, kind):
    check(lambda b, x: b.activate(b(ops.Affine(4.0), x), kind), 2, (19, 5, 3))


@pytest.mark.parametrize("kind", ["logistic", "tanh", "swish", "mish"])
def test_activation_far_from_zero(check, kind):
    check(lambda b, x: b.activate(b(ops.Affine(100.0), x), kind), 2, (19, 5, 3))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "op",
    [
        ops.Pool.darknet(2, (2, 2), 1),
        ops.Pool.darknet(2, (1, 1), 1),
        ops.Pool.darknet(3, (2, 1), 2),
        ops.Pool.darknet(1, (3, 2), 0),
        ops.Pool.darknet(9, (1, 1), 8),
        ops.GlobalAverage(),
        ops.Upsample(3, 0.5),
        ops.Upsample(2, 0.5),
        ops.Affine(2.0, -1.0),
        ops.Dropout(0.3, 2**32 - 5),
        ops.Slice(1, 2, axis=0),
        Detach(),
    ],
    ids=repr,
)
def test_single_input(check, op, shape):
    check(lambda b, x: b(op, x), 3, shape)
    check(lambda b, x: [b(op, x), b(op, x)], 3, shape)


@pytest.mark.parametrize(
    ("heads", "key_size", "value_size", "areas", "sides"),
    [
        (1, 1, 1, 1, (1, 1)),
        (2, 3, 5, 1, (7, 5)),
        (3, 8, 17, 4, (6, 6)),
        (2, 32, 64, 1, (9, 11)),
        (1, 35, 33, 2, (2, 33)),
    ],
)
def test_attention(check, heads, key_size, value_size, areas, sides):
    op, shape = ops.Attention(heads, key_size, areas), (heads * (2 * key_size + value_size), *sides)
    check(lambda b, x: b(op, x), 3, shape)
    check(lambda b, x: [b(op, x), b(op, x)], 1, shape)


def test_max_pool_ties_go_to_the_first_cell(check):
    check(lambda b, x: b(ops.Pool.darknet(3, (2, 2), 2), b(ops.Upsample(2), b.activate(x, "relu6"))), 2, (5, 4, 5))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("settings", [{}, {"inner_epsilon": 0.0, "outer_epsilon": 0.1}])
def test_batch_norm_alone(check, shape, settings):
    check(lambda b, x: [b.batch_norm(x, **settings), b.activate(b.bias(x), "leaky")], 5, shape)


@pytest.mark.parametrize("shape", SHAPES)
def test_two_inputs(check, shape):
    def build(b, x):
        other = b.activate(x, "tanh")
        factors = [other, x, b(ops.GlobalAverage(), other), b(ops.Slice(0, 1), other)]
        sums = [b(ops.Add(), x, other), b(ops.Add(), x, x), b(ops.Concat(axis=0), x, other, x)]
        return [*sums, *(b(ops.Multiply(), x, factor) for factor in factors)]

    check(build, 2, shape)


def test_squash(check):
    rng = np.random.default_rng(0)
    op = ops.HeadActivation(tuple(rng.random(21) < 0.5), tuple(rng.random(21)), tuple(rng.random(21)))
    check(lambda b, x: b(op, x), 2, (21, 3, 5))


@pytest.mark.parametrize("seed", range(40))
def test_random_routes(check, seed):
    """Views share memory with their sources, and gradients arrive in them in any order."""
    unit = 4 if seed % 2 else 1  # On a GPU, only whole vectors of channels are views.

    def build(b, x):
        rng, made = np.random.default_rng(seed), [x]
        for _ in range(12):
            a, other = (made[index] for index in rng.integers(len(made), size=2))
            kind, start = rng.integers(5), int(rng.integers(a.shape.c // unit))
            if kind == 0:
                count = int(rng.integers(1, a.shape.c // unit - start + 1))
                made.append(b(ops.Slice(unit * start, unit * count), a))
            elif kind == 1:
                made.append(b(ops.Concat(), *[a, other, made[-1]][: rng.integers(1, 4)]))
            elif kind == 2:
                made.append(b(ops.Add(), b.activate(b.conv(a, other.shape.c, (1, 1)), "tanh"), other))
            else:
                made.append(
                    b.activate(
                        b.bias(b.conv(a, unit * int(rng.integers(1, 20 // unit)))), "elu" if kind == 3 else "swish"
                    )
                )
        return [made[-1], made[rng.integers(len(made) - 1)]]

    check(build, 2, (5 * unit, 4, 3), seed)


def small_net(training):
    b = Builder(4, (16, 22, 18), training)
    y = b.activate(b.batch_norm(b.conv(b.x, 32)), "leaky")
    b.graph.outputs = [b.bias(b.conv(b.conv(y, 32, groups=32), 9, stride=(2, 2)))]
    return b.graph


def test_same_seed_and_threads_give_the_same_bits(fast_device):
    graph = small_net(training=True)
    first, *others = (run(create_store(fast_device, graph, 4), graph, seed=1) for _ in range(5))
    for results in others:
        np.testing.assert_equal(results, first)


def test_inference_follows_changed_parameters_and_a_grown_arena(fast_device):
    inference, training = small_net(training=False), small_net(training=True)
    x, outputs = np.random.default_rng(0).standard_normal((4, 16, 22, 18), np.float32), []
    for store in (ReferenceStore(inference), create_store(fast_device, inference)):
        compiled = store.compile(inference)
        compiled.forward(x)
        run(store, training, seed=2)
        compiled.forward(x)
        store.compile(training).forward(x)
        compiled.forward(x)
        outputs.append(compiled.copy_output(inference.outputs[0]))
    np.testing.assert_allclose(*outputs, atol=1e-4)


@pytest.mark.parametrize("l1", [False, True])
@pytest.mark.parametrize("method", Method)
def test_update_and_blend(method, l1, fast_device):
    rule = Update(method, lr=0.1, scale=0.5, decay=0.05, l1=l1, mu=0.9, rho=0.8, epsilon=1e-3)
    b = Builder(1, (40001, 1, 1), training=True)
    for layer, settings in enumerate([{"decay": 1.5}, {"lr_mult": 0.25}, {"trainable": False}]):
        b(ops.Bias(), b.x, params=[Param(layer, "biases", (40001,), None, **settings)])
    results = []
    for store in (ReferenceStore(b.graph), create_store(fast_device, b.graph)):
        rng = np.random.default_rng(0)
        for param in b.graph.params():
            for arena in ("values", "momentum", "squares", "average", *["gradients"] * param.trainable):
                store.write(param, rng.random(param.shape, np.float32) - 0.5 * (arena == "values"), arena)
        gradients = [store.read(param, "gradients") for param in b.graph.params()]
        assert store.gradient_norm() == pytest.approx(np.linalg.norm(gradients), rel=1e-5)
        store.update(rule)
        store.lerp("average", "values", 0.25)
        arenas = ("values", "gradients", "momentum", "squares", "average")
        results.append([store.read(param, arena) for param in b.graph.params() for arena in arenas])
        assert store.is_finite()
        store.write(param, np.where(np.arange(40001) == 40000, np.nan, 0))
        assert not store.is_finite()
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(("shape", "size"), [((6, 8, 4), 2), ((19, 6, 9), 3), ((1, 4, 6), 2), ((5, 7, 5), 2)])
@pytest.mark.parametrize("kind", ["linear", "tanh"])
def test_trainable_average_pooling(check, shape, size, kind):
    def build(b, x):
        y = b(Pool.darknet(size, (size, size), 1, average=True), x)
        y = b(ops.Scale(), y, params=[b.param(shape[:1]), b.param(shape[:1])])
        return [b.activate(y, kind), b.activate(x, "tanh")]

    check(build, 3, shape)


@pytest.mark.parametrize(("channels", "filters", "size", "groups"), [(6, 16, 5, 1), (16, 32, 3, 1), (6, 9, 1, 3)])
def test_connection_table(check, channels, filters, size, groups):
    links = tuple(map(tuple, np.random.default_rng(0).random((filters, channels // groups)) < 0.6))

    def build(b, x):
        op = ops.Convolution(filters, (size, size), groups=groups, links=links)
        y = b(op, x, params=[b.weights(filters, channels // groups, size, size, fan_in=channels * size**2)])
        return b(ops.Scale(), y, params=[b.param((filters,)), b.param((filters,))])

    check(build, 2, (channels, 14, 15))


@pytest.mark.parametrize(("channels", "padding"), [(1, 2), (3, 0), (17, 1)])
def test_padded_and_scaled_input(check, channels, padding):
    op = ops.PadAndScale(padding, tuple(range(2, 2 + channels)), (-1.0,))
    check(lambda b, x: b.conv(b(op, x), 5), 3, (channels, 5, 7))
