import pytest
from click.testing import CliRunner

import darknetpy
from darknetpy.cli import main
from tests.training.tiny import NET, write_cfg, write_squares


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. An exception that a user would see as a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def _trained(root, head, updates):
    data = write_squares(root / "data", classifier=head == "softmax")
    cfg = write_cfg(root, head, NET + "policy=sgdr\nmax_crop=32\n")
    darknetpy.train(cfg, data, out=root / "run", max_batches=updates, overrides={"net.batch": 8})
    return root


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """A folder with tiny.cfg, data/ and run/."""
    return _trained(tmp_path_factory.mktemp("detector"), "yolo", 400)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return _trained(tmp_path_factory.mktemp("classifier"), "softmax", 60)
