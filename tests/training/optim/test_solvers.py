"""Each solver against least-squares updates worked out here in float64, and each of Caffe's policies."""

import math

import numpy as np
import pytest

from darknetpy import DarknetError, Trainer
from darknetpy.training.optim.schedule import check_schedule, learning_rate, stretched
from tests.nets import model_of, network_of, values_of

SOLVERS = ["sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam"]
RATE, GAMMA, MU, BETA, RHO, DELTA, DECAY = 0.05, 0.7, 0.8, 0.9, 0.95, 1e-3, 0.1
STEPS = 5


def keys(solver):
    momentum = "" if solver in ("adagrad", "rmsprop") else f"momentum={MU}"
    return (
        f"inputs=5 solver={solver} learning_rate={RATE} lr_policy=exp gamma={GAMMA} {momentum} momentum2={BETA} "
        f"rms_decay={RHO} delta={DELTA} decay={DECAY}"
    )


def batches(images):
    rng = np.random.default_rng(3)
    return [[rng.normal(size=(images, n)).astype(np.float32) for n in (5, 3)] for _ in range(STEPS)]


def caffe_step(solver, g, r, t, h, k):
    """The amount to subtract, and the two histories."""
    if solver == "sgd":
        return MU * h + r * g, MU * h + r * g, k
    if solver == "nesterov":
        return (1 + MU) * (MU * h + r * g) - MU * h, MU * h + r * g, k
    if solver in ("adagrad", "rmsprop"):
        h = h + g * g if solver == "adagrad" else RHO * h + (1 - RHO) * g * g
        return r * g / (np.sqrt(h) + DELTA), h, k
    if solver == "adadelta":
        h = MU * h + (1 - MU) * g * g
        s = g * np.sqrt((k + DELTA) / (h + DELTA))
        return r * s, h, MU * k + (1 - MU) * s * s
    h, k = MU * h + (1 - MU) * g, BETA * k + (1 - BETA) * g * g
    return r * math.sqrt(1 - BETA ** (t + 1)) / (1 - MU ** (t + 1)) * h / (np.sqrt(k) + DELTA), h, k


def caffe_training(solver, values, data, iter_size=1, clip=math.inf, l1=False, rates=(1, 1), decays=(1, 1)):
    """A linear layer under a Euclidean loss."""
    params = [values["weights"].astype(np.float64), values["biases"].astype(np.float64)]
    histories = [(0, 0), (0, 0)]
    for t, (x, wanted) in enumerate(data):
        error = (x @ params[0].T + params[1] - wanted) / (len(x) // iter_size)
        gradients = [error.T @ x * bool(rates[0]), error.sum(0) * bool(rates[1])]
        length = math.sqrt(sum((g**2).sum() for g in gradients))
        for i, w in enumerate(params):
            g = gradients[i] * min(1, clip / length) / iter_size + DECAY * decays[i] * (np.sign(w) if l1 else w)
            step, *histories[i] = caffe_step(solver, g, RATE * GAMMA**t * rates[i], t, *histories[i])
            w -= step
    return params


def assert_trains_as_caffe(solver, device, net_keys, layer_keys="", **settings):
    net = network_of(f"connected output=3 activation=linear {layer_keys}", "cost", net=net_keys, device=device)
    trainer, data = Trainer(net), batches(net.model.options.images_per_update)
    weights, biases = caffe_training(solver, values_of(net, 0), data, **settings)
    for x, wanted in data:
        trainer.step(x, wanted)
    np.testing.assert_allclose(values_of(net, 0)["weights"], weights, atol=2e-6)
    np.testing.assert_allclose(values_of(net, 0)["biases"], biases, atol=2e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("net_keys", "layer_keys", "settings"),
    [
        ("batch=4", "", {}),
        ("batch=4 regularization_type=L1", "", {"l1": True}),
        ("batch=4", "lr_mult=0.5,2 decay_mult=3,0", {"rates": (0.5, 2), "decays": (3, 0)}),
        ("batch=4", "lr_mult=2 decay_mult=0.5", {"rates": (2, 2), "decays": (0.5, 0.5)}),
        ("batch=4 clip_gradients=0.5", "lr_mult=1,0", {"rates": (1, 0), "clip": 0.5}),
        ("batch=4 subdivisions=2 iter_size=3 clip_gradients=7", "", {"iter_size": 3, "clip": 7}),
    ],
)
def test_updates(solver, device, net_keys, layer_keys, settings):
    assert_trains_as_caffe(solver, device, f"{keys(solver)} {net_keys}", layer_keys, **settings)


@pytest.mark.parametrize("solver", ["darknet", *SOLVERS])
def test_iter_size_matches_one_large_batch(solver, device):
    results = []
    for batch in ("batch=12", "batch=4 iter_size=3"):
        layers = "connected output=7 activation=tanh", "connected output=3 activation=linear", "cost"
        net = network_of(*layers, net=f"{keys(solver)} {batch}", device=device)
        trainer = Trainer(net)
        losses = [trainer.step(x, wanted) for x, wanted in batches(12)]
        results.append(np.concatenate([losses, values_of(net, 0)["weights"].ravel()]))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_darknets_adam_sums_gradients_and_spares_biases(device):
    settings = f"inputs=5 batch=4 adam=1 B1={MU} B2={BETA} eps=0.5 decay={DECAY} learning_rate={RATE}"
    net = network_of("connected output=3 activation=linear", "cost", net=settings, device=device)
    trainer = Trainer(net)
    w, b = (values_of(net, 0)[name].astype(np.float64) for name in ("weights", "biases"))
    params, m, v = np.c_[w, b], 0, 0
    for t, (x, wanted) in enumerate(batches(4), 1):
        rows = np.c_[x, np.ones(4)]
        g = (rows @ params.T - wanted).T @ rows + DECAY * 4 * params * [1, 1, 1, 1, 1, 0]
        m, v = MU * m + (1 - MU) * g, BETA * v + (1 - BETA) * g * g
        params -= RATE * m / (1 - MU**t) / (np.sqrt(v / (1 - BETA**t)) + 0.5)
        trainer.step(x, wanted)
    np.testing.assert_allclose(np.c_[values_of(net, 0)["weights"], values_of(net, 0)["biases"]], params, atol=2e-6)


def options_of(text):
    model = model_of("cost", net=f"inputs=2 learning_rate=2 {text}")
    check_schedule(model.cfg, model.options)
    return model.options


POLICIES = {
    "lr_policy=fixed": lambda t: 1,
    "lr_policy=step gamma=0.5 stepsize=30": lambda t: 0.5 ** (t // 30),
    "lr_policy=exp gamma=0.97": lambda t: 0.97**t,
    "lr_policy=inv gamma=0.01 power=0.75": lambda t: (1 + 0.01 * t) ** -0.75,
    "policy=inv gamma=0.01 power=0.75": lambda t: (1 + 0.01 * t) ** -0.75,
    "lr_policy=multistep gamma=0.1 stepvalue=20,70": lambda t: 0.1 ** ((t >= 20) + (t >= 70)),
    "lr_policy=poly power=2": lambda t: (1 - t / 100) ** 2,
    "lr_policy=sigmoid gamma=0.2 stepsize=40": lambda t: 1 / (1 + math.exp(-0.2 * (t - 40))),
}


@pytest.mark.parametrize("policy", POLICIES)
def test_policy_counts_from_zero_and_stretches(policy):
    options = options_of(f"max_batches=100 {policy}")
    wanted = [2 * POLICIES[policy](t) for t in range(100)]
    assert [learning_rate(options, t + 1) for t in range(100)] == pytest.approx(wanted, rel=1e-12)
    assert [learning_rate(stretched(options, 300), 3 * t + 1) for t in range(100)] == pytest.approx(wanted, rel=1e-9)


def test_multistep_drops_once_an_update_at_most():
    options = options_of("lr_policy=multistep gamma=0.5 stepvalue=2,2,1")
    assert [learning_rate(options, update) for update in range(1, 7)] == [2, 2, 1, 0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr_policy=step gamma=0.1", "needs stepsize"),
        ("lr_policy=step gamma=0.1 stepsize=0", "stepsize of 1 or more"),
        ("lr_policy=inv gamma=-1 power=1", "gamma of 0 or more"),
        ("lr_policy=exp gamma=2", "without end"),
        ("lr_policy=poly power=1", "set max_batches"),
        ("policy=multistep gamma=0.1", "policy=multistep needs stepvalue"),
        ("solver=adam momentum=1", "below 1"),
        ("solver=adma", "nearest known name is adam"),
    ],
)
def test_bad_settings(text, message):
    with pytest.raises(DarknetError, match=rf"net.cfg:\d+: .*{message}"):
        options_of(text)


@pytest.mark.parametrize(
    "text", ["solver=adagrad momentum=0.9", "solver=sgd adam=1", "lr_policy=fixed policy=poly max_batches=9"]
)
def test_a_key_that_gives_way_is_named(text, caplog):
    options_of(text)
    assert text.split()[0] in caplog.text
