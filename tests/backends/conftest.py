from functools import partial

import pytest

from tests.backends import judging
from tests.backends.cpu import judging as cpu
from tests.backends.cuda import judging as cuda


@pytest.fixture(params=["cpu", "cuda"])
def check(request):
    on_cuda = partial(cuda.results, on_hardware=request.config.getoption("gpu"))
    return partial(judging.check, cpu.results if request.param == "cpu" else on_cuda)
