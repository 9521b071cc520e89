import pytest

from darknetpy.training.trainer import Trainer
from tests.training.tiny import write_squares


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
