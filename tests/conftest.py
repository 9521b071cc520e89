import os
from pathlib import Path

import pytest

from darknetpy.backends import DEVICES

REAL = Path(__file__).parent.parent.parent / "shared" / "real"


@pytest.fixture(scope="session")
def real():
    """The folder of third-party models and data sets, whose licences keep them out of the repository."""
    if not REAL.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no third-party test data at {REAL}")
    return REAL


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param
