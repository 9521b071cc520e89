import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.backends.cuda.simulator import simulated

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
