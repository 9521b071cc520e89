"""What both convolution algorithms do with their results."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.activations import RECTIFIER, ScaleBiasActivation
from darknetpy.backends.cpu.kernels.gemm import Epilogue
from darknetpy.backends.cpu.kernels.normalization import MOMENT_ROWS, Sums
from darknetpy.backends.cpu.kernels.packed_weights import add_parts
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.jit.target import LANES

NO_SUMS = Sums(NULL, 0, 0)
WANTED = Sums(NULL, 0, -1)  # moments whose parts the algorithm has yet to choose


def plain_finish(accumulate: bool = False, moments: Sums = NO_SUMS) -> Epilogue:
    return Epilogue(ScaleBiasActivation(NULL, NULL, RECTIFIER, 1.0), NULL, 0, False, accumulate, moments)


def new_sums(parts: int, channels: int, rows: int = 2) -> Sums:
    pitch = round_up(channels, LANES)
    return Sums(temporary(rows * parts * pitch), parts, pitch)


def with_moments(finish: Epilogue, parts: int, channels: int) -> Epilogue:
    return finish._replace(moments=new_sums(parts, channels, MOMENT_ROWS)) if finish.moments is WANTED else finish


@contextmanager
def summed_parts(plan: Plan, gradient: np.ndarray, parts: int) -> Iterator[Any]:
    """Room for each part's own gradient, added up afterwards in a fixed order. A single part adds in place."""
    target = gradient if parts == 1 else temporary(parts * len(gradient))
    yield target
    if parts > 1:
        jobs, per_job = plan.partition(len(gradient), 1 << 14, multiple=LANES)
        plan.launch(add_parts, jobs, gradient, target, parts, len(gradient), per_job)
