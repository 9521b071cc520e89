"""Running a network, and which of its layers learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import darknetpy
from darknetpy import DarknetError, Trainer
from darknetpy.network.network import CACHED_PROGRAMS
from tests.nets import INPUT, cfg_text, inputs_for, network_of, values_of

CONV = "conv filters=4 activation=tanh"
CLASSIFIER = ("connected output=3 activation=linear", "softmax")


def changes(*layers, device, updates=1, dialect=None):
    """How far each of the first three layers' weights move in the last update."""
    options = f"{INPUT} batch=2 learning_rate=0.1 momentum=0 decay=0"
    net = network_of(*layers, *CLASSIFIER, net=options, device=device, dialect=dialect)
    trainer, weighted = Trainer(net), [i for i, params in enumerate(net.model.params) if params][:3]
    for _ in range(updates):
        before = [values_of(net, i)["weights"] for i in weighted]
        trainer.step(inputs_for(net.model), [0, 2])
    return [np.abs(values_of(net, i)["weights"] - old).max() for i, old in zip(weighted, before, strict=True)]


@pytest.mark.parametrize(
    ("layers", "learns"),
    [
        ([CONV, CONV], [True, True, True]),
        ([CONV, f"{CONV} stopbackward=1"], [False, False, True]),
        ([CONV, "max stopbackward=1", CONV, "shortcut from=0"], [False, True, True]),
        ([CONV, f"{CONV} onlyforward=1"], [False, False, True]),
        ([CONV, f"{CONV} onlyforward=1", "shortcut from=0"], [True, False, True]),
        ([CONV, f"{CONV} learning_rate=0"], [True, False, True]),
        ([CONV, "crop crop_width=6 crop_height=4", CONV], [False, True, True]),
    ],
)
def test_which_layers_learn(layers, learns, device):
    assert [change > 0 for change in changes(*layers, device=device)] == learns


def test_a_layers_rate_multiplies_the_nets(device):
    plain, slowed = changes(CONV, CONV, device=device), changes(CONV, f"{CONV} learning_rate=0.25", device=device)
    assert_allclose(slowed, np.multiply(plain, [1, 0.25, 1]), rtol=1e-3)


@pytest.mark.parametrize(("dialect", "updates", "learns"), [(None, 3, False), (None, 4, True), ("pjreddie", 4, False)])
def test_a_larger_stopbackward_counts_updates(dialect, updates, learns, device):
    assert (changes(f"{CONV} stopbackward=3", device=device, updates=updates, dialect=dialect)[0] > 0) == learns


def test_dropout_after_a_head_leaves_its_loss_alone(device):
    def loss(*between):
        net = network_of(*CLASSIFIER, *between, "activation activation=tanh", device=device)
        return Trainer(net).step(inputs_for(net.model, 1), [1])

    assert loss("dropout probability=0.5") == pytest.approx(loss())


def test_a_wholly_frozen_net_still_gives_its_loss(device):
    net = network_of("connected output=3", "softmax stopbackward=1", device=device)
    x = inputs_for(net.model, 1)
    assert Trainer(net).step(x, [1]) == pytest.approx(-np.log(net.forward(x)[0, 1]), rel=1e-4)


@pytest.mark.parametrize("layer", ["rnn hidden=8 activation=tanh", "gru tanh=1", "lstm"])
def test_recurrent_layers_learn_to_remember(layer, device):
    options = "inputs=2 time_steps=2 batch=2 learning_rate=0.3"
    net = network_of(f"{layer} output=8", *CLASSIFIER, net=options, device=device)
    x, trainer = np.array([[1, 0], [0, 1], [0, 0], [0, 0]], np.float32), Trainer(net)
    for _ in range(80):
        trainer.step(x, [2, 2, 0, 1])
    assert net.forward(x).argmax(1).tolist() == [2, 2, 0, 1]
    with pytest.raises(DarknetError, match="multiple of 2 rows"):
        net.forward(x[:3])


def test_estimating_statistics_replaces_the_rolling_ones(device):
    net = network_of("batchnorm", "softmax", device=device)
    batches = [3 * inputs_for(net.model, 8, seed) + 5 for seed in range(4)]
    before = values_of(net, 0)
    net.estimate_statistics(batches)
    after = values_of(net, 0)
    assert_allclose(after["rolling_mean"], np.mean(batches, (0, 1, 3, 4)), rtol=5e-3)
    assert_allclose(after["rolling_variance"], np.var(batches, (1, 3, 4), ddof=1).mean(0), rtol=5e-3)
    assert (after["scales"] == before["scales"]).all() and net.seen == 0


def test_any_batch_and_size_gives_the_same_rows(device):
    net = network_of("conv filters=3 size=3 batch_normalize=1", device=device)
    x = inputs_for(net.model, CACHED_PROGRAMS + 2)
    whole = net.forward(x)
    for count in (*range(1, len(x) + 1), 1):
        assert_allclose(net.forward(x[:count].astype(np.float64)), whole[:count], atol=1e-5)
    assert_allclose(net.forward(x[..., :4]), whole[..., :2], atol=1e-5)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((4, 4, 6)), r"shape \(images, 4, 4, 6\)"),
        (np.zeros((1, 3, 4, 6)), r"not float64 of shape \(1, 3, 4, 6\)"),
        (np.zeros((0, 4, 4, 6)), "must be floats"),
        (np.zeros((1, 4, 4, 6), np.uint8), "not uint8"),
        (np.zeros((1, 4, 8, 8)), "fit only a 6x4x4 input"),
    ],
)
def test_input_that_does_not_fit(x, message):
    with pytest.raises(DarknetError, match=message):
        network_of(*CLASSIFIER).forward(x)


@pytest.fixture
def run_folder(tmp_path):
    (tmp_path / "model.cfg").write_text(cfg_text(*CLASSIFIER))
    (tmp_path / "model.names").write_text("a\nb b\nc\n")
    for seen, name in enumerate(("last", "best"), 1):
        net = network_of(*CLASSIFIER)
        net.seen = seen
        net.save(tmp_path / f"{name}.weights")
    return tmp_path


def test_a_run_folder_gives_its_names_and_best_weights(run_folder):
    net = darknetpy.load(run_folder, device="reference")
    assert (net.names, net.seen) == (("a", "b b", "c"), 2)
    (run_folder / "best.weights").unlink()
    assert darknetpy.load(run_folder, device="reference").seen == 1
    (run_folder / "last.weights").unlink()
    with pytest.raises(DarknetError, match=r"no best\.weights"):
        darknetpy.load(run_folder)


def test_names_must_cover_the_classes(run_folder, caplog):
    (run_folder / "few.names").write_text("a\nb\n")
    with pytest.raises(DarknetError, match=r"few\.names: 2 names for the 3 classes of .*model\.cfg"):
        darknetpy.load(run_folder, names=run_folder / "few.names")
    assert darknetpy.load(run_folder, names=list("wxyz"), device="reference").names == ("w", "x", "y")
    assert "4 names for the 3 classes" in caplog.text


def test_bundled_cfgs_and_what_is_not_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert darknetpy.load("yolov4-tiny", "none", device="reference").model.is_detector
    for cfg, message in (("yolov9", "name a bundled one: .*yolov1-tiny"), (tmp_path, "holds no model.cfg")):
        with pytest.raises(DarknetError, match=message):
            darknetpy.load(cfg)
    with pytest.raises(DarknetError, match="unknown dialect 'caffe'"):
        darknetpy.load("yolov4-tiny", dialect="caffe")
