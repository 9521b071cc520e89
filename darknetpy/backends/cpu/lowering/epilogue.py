"""Helpers for the outputs of all convolution algorithms: epilogues, partial sums and partial gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation
from darknetpy.backends.cpu.kernels.epilogue import Coefficients, Stages
from darknetpy.backends.cpu.kernels.normalization import MOMENT_ROWS, Sums
from darknetpy.backends.cpu.kernels.packed_weights import add_parts
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.plan import NULL, Plan
from darknetpy.backends.memory import round_up, temporary
from darknetpy.jit.kinds import kind_of
from darknetpy.jit.target import LANES

NO_SUMS = Sums(NULL, 0, 0)
WANT_MOMENTS = Sums(NULL, 0, -1)  # asks for moments, which `with_moments` allocates once the parts are known


class Epilogue(NamedTuple):
    """The work that is fused into a convolution."""

    post_op: ScaleBiasActivation | None = None
    residual: TensorView | None = None
    residual_first: bool = False  # add it before the activation
    pooled: bool = False  # store only the maximum of each 2x2 block
    accumulate: bool = False  # add to what the output holds
    moments: Sums = NO_SUMS  # receives the sums of the outputs and of their squares, for batch norm

    @property
    def has_moments(self) -> bool:
        return self.moments is not NO_SUMS

    @property
    def coefficients(self) -> Coefficients:
        op = self.post_op
        return Coefficients(op.scale, op.shift, op.slope) if op else Coefficients(NULL, NULL, 1.0)

    def stages(self, y: TensorView) -> Stages:
        activation = self.post_op.activation if self.post_op else None
        residual = kind_of(self.residual.data) if self.residual else None
        return Stages(kind_of(y.data), activation, residual, self.residual_first)

    def with_moments(self, parts: int, channels: int) -> "Epilogue":
        return self._replace(moments=new_sums(parts, channels, MOMENT_ROWS)) if self.has_moments else self


def new_sums(parts: int, channels: int, rows: int = 2) -> Sums:
    pitch = round_up(channels, LANES)
    return Sums(temporary(rows * parts * pitch), parts, pitch)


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
