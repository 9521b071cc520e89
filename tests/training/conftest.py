import signal

import pytest

import darknetpy
from darknetpy.training.run.checkpoint import Checkpoints
from darknetpy.training.trainer import Trainer
from tests.training.tiny import write_cfg, write_squares


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("boxes"), classifier=False)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("folders"), classifier=True)


@pytest.fixture
def after_update(monkeypatch):
    """after_update(n, action) calls action(trainer) when update n has been made."""
    actions, learn = {}, Trainer.learn

    def watched(trainer, mini_batches):
        loss = learn(trainer, mini_batches)
        if trainer.update in actions:
            actions.pop(trainer.update)(trainer)
        return loss

    monkeypatch.setattr(Trainer, "learn", watched)
    return actions.__setitem__


@pytest.fixture(autouse=True)
def quick_charts(monkeypatch, request):
    if not request.node.get_closest_marker("draws_charts"):
        monkeypatch.setattr(Checkpoints, "_draw", lambda self, path: None)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "not" / "there yet"


@pytest.fixture
def train(tmp_path, boxes, run):
    return lambda **settings: darknetpy.train(write_cfg(tmp_path), boxes, **{"out": run, **settings})


@pytest.fixture
def stopped(train, run, after_update):
    def stop_at(update, **settings):
        after_update(update, lambda trainer: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(**settings)
        return run

    return stop_at
