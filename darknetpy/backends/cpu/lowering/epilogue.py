"""Helpers for the outputs of all convolution algorithms: epilogues, partial sums and partial gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.activations import LEAKY_RELU, ScaleBiasActivation
from darknetpy.backends.cpu.kernels.gemm import Epilogue
from darknetpy.backends.cpu.kernels.normalization import MOMENT_ROWS, Sums
from darknetpy.backends.cpu.kernels.packed_weights import add_parts
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.jit.target import LANES

NO_SUMS = Sums(NULL, 0, 0)
WANT_MOMENTS = Sums(NULL, 0, -1)  # asks for moments, which `with_moments` allocates once the parts are known


def plain_epilogue(accumulate: bool = False, moments: Sums = NO_SUMS) -> Epilogue:
    return Epilogue(ScaleBiasActivation(NULL, NULL, LEAKY_RELU, 1.0), NULL, 0, False, accumulate, moments)


def new_sums(parts: int, channels: int, rows: int = 2) -> Sums:
    pitch = round_up(channels, LANES)
    return Sums(temporary(rows * parts * pitch), parts, pitch)


def with_moments(epilogue: Epilogue, parts: int, channels: int) -> Epilogue:
    wanted = epilogue.moments is WANT_MOMENTS
    return epilogue._replace(moments=new_sums(parts, channels, MOMENT_ROWS)) if wanted else epilogue


@contextmanager
def partial_gradients(plan: Plan, gradient: np.ndarray, parts: int) -> Iterator[Any]:
    """Yield a buffer for each part's gradient, then sum the parts in a fixed order. A single part adds in place."""
    target = gradient if parts == 1 else temporary(parts * len(gradient))
    yield target
    if parts > 1:
        add_partial_gradients(plan, gradient, target, parts)


def add_partial_gradients(plan: Plan, gradient: np.ndarray, partial: Any, parts: int) -> None:
    jobs, per_job = plan.partition(len(gradient), 1 << 14, multiple=LANES)
    plan.launch(add_parts, jobs, gradient, partial, parts, len(gradient), per_job)
