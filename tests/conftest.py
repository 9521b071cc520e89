import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner

import darknetpy
from darknetpy.cli import main
from tests.backends.cuda.simulator import simulated
from tests.training.tiny import NET, write_cfg, write_squares

REAL = Path(__file__).parent.parent.parent / "shared" / "real"

os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads anything, unless it turns this off


@pytest.fixture(scope="session")
def real():
    """The folder of third-party models and data sets, whose licences keep them out of the repository."""
    if not REAL.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no third-party test data at {REAL}")
    return REAL


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Run the cuda back end on a real GPU, not in the simulator.")


def _provided(request):
    with simulated() if request.param == "cuda" and not request.config.getoption("gpu") else nullcontext():
        yield request.param


device = pytest.fixture(_provided, name="device", params=["cpu", "cuda", "reference"])
fast_device = pytest.fixture(_provided, name="fast_device", params=["cpu", "cuda"])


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
