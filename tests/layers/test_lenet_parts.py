"""LeNet-5, and the options that it is made of."""

import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError, Trainer
from darknetpy.formats.cfg import parse_cfg
from darknetpy.network.model import build_model
from darknetpy.network.network import Network
from tests.nets import cfg_text, inputs_for, model_of, network_of, randomize, values_of

TABLE = [
    *({(j + i) % 6 for i in range(3)} for j in range(6)),
    *({(j + i) % 6 for i in range(4)} for j in range(6)),
    {0, 1, 3, 4},
    {1, 2, 4, 5},
    {0, 2, 3, 5},
    set(range(6)),
]
LINKED = np.array([[channel in row for channel in range(6)] for row in TABLE])


def convolve(x, values, linked=True):
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5), axis=(2, 3))
    return np.tanh(
        np.einsum("nchwij,fcij->nfhw", windows, values["weights"] * linked) + values["biases"][:, None, None]
    )


def subsample(x, values):
    means = (x[..., ::2, ::2] + x[..., 1::2, ::2] + x[..., ::2, 1::2] + x[..., 1::2, 1::2]) / 4
    return np.tanh(means * values["scales"][:, None, None] + values["biases"][:, None, None])


def test_parameter_counts():
    counts = [sum(param.size for param in params) for params in darknetpy.load("lenet5").model.params]
    assert counts == [156, 12, 2416, 32, 48120, 1210, 0]


def test_forward_pass(device):
    net = darknetpy.load("lenet5", device=device)
    randomize(net.model, net.store)
    x = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    y = np.pad(2.0 * x - 1, ((0, 0), (0, 0), (2, 2), (2, 2)), constant_values=-1).astype(np.float64)
    y = subsample(convolve(y, values_of(net, 0)), values_of(net, 1))
    y = subsample(convolve(y, values_of(net, 2), LINKED[:, :, None, None]), values_of(net, 3))
    y = convolve(y, values_of(net, 4)).reshape(3, -1)
    y = np.tanh(y @ values_of(net, 5)["weights"].T + values_of(net, 5)["biases"])
    np.testing.assert_allclose(net.forward(x), y, atol=2e-5)


def test_only_linked_kernels_learn(device):
    net = darknetpy.load("lenet5", device=device)
    before = values_of(net, 2)["weights"]
    Trainer(net).step(np.random.default_rng(0).random((32, 1, 28, 28)), [n % 10 for n in range(32)])
    np.testing.assert_array_equal((values_of(net, 2)["weights"] != before).any(axis=(2, 3)), LINKED)


def test_xavier_weights():
    net = darknetpy.load("lenet5", device="reference")
    for layer, fans in {0: 25 + 150, 2: 150 + 400, 4: 400 + 3000, 5: 120 + 10}.items():
        values = values_of(net, layer)
        assert abs(values["weights"]).max() == pytest.approx((6 / fans) ** 0.5, rel=0.03)
        assert not values["biases"].any()
    assert 0.8 < abs(values_of(net, 3)["scales"]).max() <= (6 / 5) ** 0.5


def test_input_is_padded_then_scaled_by_channel():
    net = network_of("empty", net="width=2 height=1 channels=2 input_padding=1 input_scale=2,3 input_shift=-1")
    y = net.forward(np.ones((1, 2, 1, 2), np.float32))[0]
    np.testing.assert_array_equal(y[:, 1], [[-1, 1, 1, -1], [-1, 2, 2, -1]])
    assert (y[:, ::2] == -1).all()


@pytest.mark.parametrize(
    ("activation", "cost", "formula"),
    [
        ("identity", "type=mse", lambda y, t: ((y - t) ** 2).mean()),
        ("tanh", "type=mse off_target=-0.8 on_target=0.8", lambda y, t: ((y - (1.6 * t - 0.8)) ** 2).mean()),
        ("softmax", "type=mse", lambda y, t: ((y - t) ** 2).mean()),
        ("sigmoid", "type=cross_entropy", lambda y, t: -(t * np.log(y) + (1 - t) * np.log(1 - y)).sum()),
        ("softmax", "type=cross_entropy_multiclass", lambda y, t: -(t * np.log(y)).sum()),
    ],
)
def test_loss_and_its_derivative(activation, cost, formula, device):
    settings = "inputs=5 batch=1 learning_rate=1 momentum=0 decay=0"
    net = network_of(f"connected output=4 activation={activation}", f"cost {cost}", net=settings, device=device)
    x, biases = inputs_for(net.model, 1), net.model.params[0][0]
    start = net.store.read(biases)

    def loss_at(change):
        net.store.write(biases, start + change)
        return formula(net.forward(x)[0].astype(np.float64), np.eye(4)[2])

    slopes = [(loss_at(step) - loss_at(-step)) / 0.02 for step in 0.01 * np.eye(4)]
    wanted = loss_at(0)
    assert Trainer(net).step(x, [2]) == pytest.approx(wanted, rel=1e-5)
    np.testing.assert_allclose(start - net.store.read(biases), slopes, atol=2e-4)


def test_darknets_spelling_of_l1():
    net = network_of("connected output=2 activation=linear", "cost type=L1", net="inputs=2")
    x = inputs_for(net.model, 1)
    wanted = abs(net.forward(x) - [1, 0]).sum()
    assert Trainer(net).step(x, [0]) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("table", "message"),
    [("0 1", "1 lists for 2 filters"), ("0, 4", "no channel '4'; use 0 to 3"), ("0, a", "no channel 'a'")],
)
def test_bad_tables(table, message):
    with pytest.raises(DarknetError, match=f"net.cfg:7: .*{message}"):
        Network(build_model(parse_cfg(cfg_text("conv filters=2") + f"connections={table}\n", "net.cfg")))


def test_other_bad_options():
    with pytest.raises(DarknetError, match="use activation=softmax"):
        model_of("softmax", "cost type=mse")
    with pytest.raises(DarknetError, match="each of the 4 channels"):
        model_of("cost", net="width=2 height=2 channels=4 input_scale=1,2")
    with pytest.raises(DarknetError, match="one number, or two"):
        model_of("conv lr_mult=1,2,3,4")
