"""Forward values of the keys that no conformance case has, from their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from darknetpy.graph.graph import Shape
from darknetpy.network.network import Network
from tests.nets import INPUT, inputs_for, model_of, network_of, values_of

X = inputs_for(model_of("empty"))
LINEAR = "activation=linear"


def near(got, expected):
    assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def in_training(net, x, seeds):
    trace = net.model.trace(len(x), training=True)
    program = net.store.compile(trace.graph)
    program.forward(x, np.array(seeds, np.uint32))
    return program.copy_output(trace.outputs[-1])


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (["activation activation=relu6"], (5 * X).clip(0, 6)),
        (["activation activation=revleaky"], np.maximum(5 * X, X / 2)),
        (["upsample stride=-2 scale=0.2"], X.reshape(2, 4, 2, 2, 3, 2).sum((3, 5))),
        (["maxpool maxpool_depth=1 out_channels=3"], 5 * np.stack([X[:, g::3].max(1) for g in range(3)], 1)),
        (["maxpool size=1 stride=2 antialiasing=2"], 5 * X.reshape(2, 4, 2, 2, 3, 2).mean((3, 5))),
        (["l2norm"], X / np.sqrt((X * X).sum(1, keepdims=True))),
        (["reorg flatten=1"], 5 * X.transpose(0, 2, 3, 1).reshape(X.shape)),
        (["reorg flatten=1", "reorg flatten=1 reverse=1"], 5 * X),
        (["reorg3d stride=2", "reorg3d stride=2 reverse=1"], 5 * X),
        (["reorg3d stride=2", "reorg stride=2 reverse=1"], 5 * X),
        (["reorg extra=2"], np.pad(5 * X.reshape(2, -1), ((0, 0), (0, 2)))[:, :, None, None]),
        (["empty", "activation activation=relu", "shortcut from=0 alpha=2 beta=-1"], 5 * np.abs(X)),
        (["empty", "maxpool maxpool_depth=1", "scale_channels from=0 scale_wh=1"], 25 * X * X.max(1, keepdims=True)),
    ],
)
def test_layers_without_weights(layers, expected, device):
    near(network_of(*layers, device=device).forward(5 * X), expected)


def test_implicit_gives_its_weights_to_every_image(device):
    net = network_of("implicit filters=3 atoms=2", device=device)
    near(net.forward(X)[..., 0], [values_of(net, 0)["weights"]] * 2)


def test_a_borrower_uses_the_lenders_arrays_and_stores_none(device):
    conv = "conv filters=4 size=3 pad=1 batch_normalize=1"
    once, twice = network_of(conv, device=device), network_of(conv, f"{conv} share_index=0", device=device)
    near(twice.forward(X), once.forward(once.forward(X)))
    assert twice.model.params[1] == ()


def test_xnor_multiplies_signs_by_each_filters_mean_magnitude(device):
    net = network_of(f"conv filters=3 xnor=1 groups=2 {LINEAR}", device=device)
    biases, weights = values_of(net, 0).values()
    filters = np.sign(weights[:, :, 0, 0]) * np.abs(weights[:, :, 0, 0]).mean(1, keepdims=True)
    near(net.forward(X), np.einsum("fc,nchw->nfhw", filters, np.sign(X)) + biases[:, None, None])


def test_a_route_of_unequal_maps_is_a_flat_list_for_a_connected_layer(device):
    net = network_of("empty", "avgpool", "route layers=0,1", "dropout", f"connected output=3 {LINEAR}", device=device)
    biases, weights = values_of(net, 4).values()
    near(net.forward(X), np.hstack([X.reshape(2, -1), X.mean((2, 3))]) @ weights.T + biases)


def test_crnn_with_unit_filters_is_an_rnn_at_each_cell(device):
    keys, net = "hidden=5 output=3 activation=tanh shortcut=1", "width=1 height=1 channels=4 time_steps=3"
    crnn, rnn = (network_of(f"{kind} {keys}", net=net, device=device) for kind in ("crnn size=1", "rnn"))
    x = inputs_for(rnn.model, 6)
    near(crnn.forward(x)[:, :, 0, 0], rnn.forward(x))


@pytest.mark.parametrize(("dialect", "deviation"), [("alexeyab", (1e-6 + 1e-5) ** 0.5), ("pjreddie", 1e-3 + 1e-6)])
def test_the_dialect_sets_batch_norms_epsilon(dialect, deviation, device):
    net = Network(model_of("batchnorm", dialect=dialect), device=device)
    net.store.write(net.model.params[0][-1], np.full(4, 1e-6, np.float32))
    near(net.forward(X), X / deviation)


def test_the_dialect_sets_defaults_and_what_is_stored():
    layers = ("batchnorm", "dropout", "crnn hidden_filters=2 output_filters=3", "rnn hidden=7 output=5")
    for dialect, probability, arrays, hidden in (("pjreddie", 0.5, 3, 5), ("alexeyab", 0.2, 4, 7)):
        model = model_of(*layers, dialect=dialect)
        assert model.options.letter_box == (dialect == "pjreddie")
        assert (len(model.params[0]), model.layers[1].probability) == (arrays, probability)
        assert (model.shapes[2], model.params[3][0].shape) == (Shape(3, 4, 6), (hidden,))


def test_dropout_zeroes_its_share_and_works_in_place(device):
    net = network_of("empty", "dropout probability=0.25", "route layers=0", net="inputs=4000", device=device)
    y = in_training(net, np.ones((3, 4000, 1, 1), np.float32), [1, 2, 1])
    near(np.unique(y), [0, 4 / 3])
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert (y[0] == y[2]).all() and (y[0] != y[1]).any()


def test_crop_takes_every_window_and_its_mirror_in_training(device):
    net = network_of("crop crop_height=3 crop_width=4 flip=1 noadjust=1", device=device)
    windows = [X[0, :, top : top + 3, left : left + 4] for top in range(2) for left in range(3)]
    expected = {window[..., ::step].tobytes() for window in windows for step in (1, -1)}
    assert {y.tobytes() for y in in_training(net, X[:1].repeat(200, 0), range(200))} == expected


def test_every_position_of_a_local_layer_is_initialised():
    net = Network(model_of("local filters=8 size=3 pad=1"), device="reference")
    weights, reach = values_of(net, 0)["weights"].reshape(24, -1), (2 / 36) ** 0.5
    assert_allclose(np.abs(weights).max(1), reach, rtol=0.05)
    assert len(np.unique(weights[:, 0])) == 24


def test_first_weights_follow_the_seed_and_the_dialect():
    def weights(seed, dialect):
        model = model_of("conv filters=200 size=3", net=INPUT, dialect=dialect)
        return values_of(Network(model, device="reference", seed=seed), 0)["weights"]

    assert_array_equal(weights(1, None), weights(1, None))
    assert (weights(1, None) != weights(2, None)).any()
    assert weights(1, None).std() == pytest.approx((2 / 36 / 3) ** 0.5, rel=0.05)
    assert weights(1, "pjreddie").std() == pytest.approx((2 / 36) ** 0.5, rel=0.05)
