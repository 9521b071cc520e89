"""Caffe's two losses and its loss weights: the costs by its formulas, and the gradients by finite differences."""

import numpy as np
import pytest

from darknetpy.errors import DarknetError
from tests.nets import INPUT, inputs_for, model_of, network_of

BATCH = 3
CONV = "conv filters=3 activation=tanh"
LABELS = np.random.default_rng(0).integers(3, size=(BATCH, 4, 6))
TARGETS = np.random.default_rng(0).normal(size=(BATCH, 3, 4, 6)).astype(np.float32)


def objective(net, x, truths):
    """What Caffe calls the loss. Each call adds to the gradients."""
    return net.accumulate_gradients(x, truths, np.random.default_rng(0)) / BATCH


def net_of(*layers, device="reference"):
    net = network_of(*layers, net=f"{INPUT} batch={BATCH}", device=device)
    return net, inputs_for(net.model, BATCH)


@pytest.mark.parametrize(
    ("normalization", "divisor"),
    [("valid", (LABELS != 1).sum()), ("full", LABELS.size), ("batch_size", BATCH), ("none", 1)],
)
def test_softmax_loss_is_normalized_as_in_caffe(normalization, divisor):
    net, x = net_of(CONV, f"softmax_loss ignore_label=1 normalization={normalization}")
    chosen = np.take_along_axis(net.forward(x), LABELS[:, None], 1)[:, 0]
    assert objective(net, x, LABELS) == pytest.approx(-np.log(chosen[LABELS != 1]).sum() / divisor, rel=1e-5)


def test_weighted_losses_add_up():
    net, x = net_of(f"{CONV} loss_weight=-0.25", "cost type=euclidean loss_weight=3")
    y = net.forward(x)
    expected = 3 * ((y - TARGETS) ** 2).sum() / (2 * BATCH) - 0.25 * y.sum()
    assert objective(net, x, TARGETS) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("layers", "truths"),
    [
        ([CONV, "softmax_loss ignore_label=2 loss_weight=0.5"], LABELS),
        ([CONV, "softmax_loss axis=3 normalization=none"], [0, 5, 2]),
        ([CONV, "softmax_loss axis=2 normalization=batch_size"], LABELS[:, :3]),
        ([CONV, "cost type=euclidean"], TARGETS),
        ([f"{CONV} loss_weight=0.3", "maxpool size=2 loss_weight=-1", "softmax loss_weight=2"], [0, 5, 2]),
        ([CONV, "sam from=0 loss_weight=0.1"], [0, 0, 0]),
    ],
)
def test_the_gradient_is_the_derivative_of_the_cost(layers, truths, device):
    net, x = net_of(*layers, device=device)
    weights = net.model.params[0][1]
    objective(net, x, truths)
    values, gradient = net.store.read(weights), net.store.read(weights, "gradients") / BATCH
    step, costs = 1e-3 * gradient / np.linalg.norm(gradient), []
    for moved in (values + step, values - step):
        net.store.write(weights, moved)
        costs.append(objective(net, x, truths))
    assert costs[0] - costs[1] == pytest.approx(2 * (gradient * step).sum(), rel=2e-2)


def test_bad_labels():
    net, x = net_of(CONV, "softmax_loss")
    with pytest.raises(DarknetError, match="target 1: there is no class 3"):
        objective(net, x, [0, 3, 0])
    with pytest.raises(DarknetError, match="target 0: found 2 values"):
        objective(net, x, [[0, 1]] * BATCH)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("reshape shape=0,5,-1", "does not fill the shape"),
        ("reshape shape=0,-1,-1", "one -1"),
        ("reshape shape=2,-1", "keep the batch axis"),
        ("reshape shape=0 axis=4", "a 0 copies an axis"),
        ("flatten axis=3 end_axis=2", "may not come before"),
        ("pooling size=2 padding=2", "lower the padding"),
        ("pooling size=1 stride=2", "set round_mode to floor"),
        ("local_response size=4", "odd size"),
        ("scale axis=3 num_axes=2", "lower num_axes"),
        ("eltwise from=0 coeff=1", "give 2"),
        ("connected weights_from=0", "layer 0 stores no weights of shape"),
    ],
)
def test_bad_sections(section, message):
    with pytest.raises(DarknetError, match=rf"net.cfg:\d+: layer 1 .*{message}"):
        model_of(CONV, section)
