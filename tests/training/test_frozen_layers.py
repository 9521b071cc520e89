"""A frozen layer keeps every stored number, bit for bit."""

import numpy as np
import pytest

import darknetpy
from darknetpy import Trainer
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.distributed.data_parallel import DataParallelTrainer
from tests.nets import INPUT, cfg_text, inputs_for, network_of, values_of

NET = f"{INPUT} batch=2 max_batches=12 learning_rate=0.01 decay=0.01 ema_alpha=0.7"
CONV = "conv filters=4 size=3 pad=1 batch_normalize=1 activation=leaky"
HEAD = ("connected output=3 activation=linear", "softmax")
KEYS = ("stopbackward=1", "stopbackward=12", "onlyforward=1", "learning_rate=0", "lr_mult=0")


def stored(net, layer):
    return {name: values.tobytes() for name, values in values_of(net, layer).items()}


def with_fragile_values(net, layer):
    """Adding 0 changes a negative zero, and the cpu's kernels flush denormal numbers."""
    for param in net.model.params[layer]:
        values = net.store.read(param).ravel()
        values[:2] = -0.0, 1e-42
        net.store.write(param, values)
    return stored(net, layer)


def learn(trainer, steps=12):
    x = inputs_for(trainer.net.model)
    for _ in range(steps):
        trainer.step(x, [0, 2])
    trainer.net.estimate_statistics([x])


@pytest.mark.parametrize("solver", ["", "solver=adam"])
@pytest.mark.parametrize("key", KEYS)
def test_steps_and_new_statistics_leave_it_alone(key, solver, device):
    net = network_of(CONV, f"{CONV} {key}", f"{CONV} share_index=1", CONV, *HEAD, net=f"{NET} {solver}", device=device)
    frozen, live = with_fragile_values(net, 1), stored(net, 3)
    learn(Trainer(net))
    assert stored(net, 1) == frozen
    assert not stored(net, 3).items() & live.items()


@pytest.mark.parametrize("layer", ["batchnorm", "connected output=4 batch_normalize=1", "crnn pad=1 batch_normalize=1"])
def test_every_kind_of_batch_norm_freezes(layer):
    net = network_of(f"{layer} output=4 hidden=4 learning_rate=0", *HEAD, net=NET)
    before = stored(net, 0)
    learn(Trainer(net), 2)
    assert stored(net, 0) == before


def test_batch_norm_without_a_learned_scale_still_follows_the_data():
    net = network_of("batchnorm lr_mult=0", *HEAD, net=NET)
    before = stored(net, 0)
    learn(Trainer(net), 1)
    changed = {name for name, values in stored(net, 0).items() if values != before[name]}
    assert changed == {"rolling_mean", "rolling_variance"}


def test_later_layers_learn_from_what_it_gives_in_use(device):
    net = network_of(f"{CONV} stopbackward=1", *HEAD, net=NET, device=device)
    x = inputs_for(net.model)
    loss = -np.log(net.forward(x)[[0, 1], [0, 2]]).mean()
    assert Trainer(net).step(x, [0, 2]) == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("key", KEYS[:2])
def test_summing_over_ranks_leaves_it_alone(key):
    class OneRank(Ranks):
        def start_sum(self, *gradients):
            """The sum over one rank is what it holds."""

        advance_sums = start_sum

    net = network_of(f"{CONV} {key}", CONV, *HEAD, net=NET)
    before = with_fragile_values(net, 0)
    learn(DataParallelTrainer(net, OneRank()))
    assert stored(net, 0) == before


@pytest.mark.parametrize("key", KEYS[:2])
def test_a_whole_run_leaves_it_alone(key, tmp_path, folders, run):
    layers, options = (CONV, f"{CONV} {key}", CONV, *HEAD), NET.replace("channels=4", "channels=3")
    start = network_of(*layers, net=options)
    before = [with_fragile_values(start, layer) for layer in range(3)]
    start.save(tmp_path / "start.weights")
    (tmp_path / "net.cfg").write_text(cfg_text(*layers, net=options))
    darknetpy.train(tmp_path / "net.cfg", folders, weights=tmp_path / "start.weights", out=run)
    for name in ("best.weights", "last.weights"):
        net = darknetpy.load(run / "model.cfg", run / name)
        assert [stored(net, layer) == before[layer] for layer in range(3)] == [True, True, not net.seen]
    assert net.seen


def test_an_input_that_fails_leaves_the_old_statistics():
    net = network_of(CONV, *HEAD, net=NET)
    before = stored(net, 0)
    with pytest.raises(darknetpy.DarknetError):
        net.estimate_statistics([inputs_for(net.model), np.zeros(3)])
    assert stored(net, 0) == before
