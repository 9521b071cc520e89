"""What every convolution does to its sums while they are in registers: scale, bias, activation and a shortcut."""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import activate
from darknetpy.jit.kinds import Floats, Kind
from darknetpy.jit.simd import Vec, Vecs, load


class Stages(NamedTuple):
    """The part of an epilogue that a routine is compiled for."""

    output: Kind = Kind.FLOATS
    activation: int | None = None  # without one, there is no scale or shift either
    residual: Kind | None = None
    residual_first: bool = False  # whether the residual is added before the activation, as in ResNet


class Coefficients(NamedTuple):
    scale: Floats
    shift: Floats
    slope: float


def loaded(stages: Stages, coefficients: Coefficients, channel: int) -> Vecs:
    """Return the scales, shifts and slopes of a vector of channels, for `finished`."""
    scale, shift, slope = coefficients
    return () if stages.activation is None else (load(scale + channel), load(shift + channel), slope)


def finished(stages: Stages, coefficients: Vecs, total: Vec, residual: Vec | None) -> Vec:
    if stages.activation is not None:
        scale, shift, slope = coefficients
        total = total * scale + shift
        if stages.residual_first:
            total, residual = total + residual, None
        total = activate(stages.activation, slope, total)
    return total if residual is None else total + residual
