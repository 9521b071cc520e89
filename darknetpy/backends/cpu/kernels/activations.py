"""Activation functions and their gradients, on vectors."""

from typing import NamedTuple

from darknetpy.jit.kernel import inline
from darknetpy.jit.kinds import Fixed, Floats
from darknetpy.jit.simd import (
    EXPONENT_ROUNDER,
    Vec,
    fraction,
    leaky,
    maximum,
    minimum,
    power_of_two,
    rough_reciprocal,
    scaled,
    splat,
    where,
)
from darknetpy.jit.target import TARGET

LEAKY_RELU, RELU6, LOGISTIC, TANH, SWISH, MISH, HARD_SIGMOID, HARD_SWISH = range(8)
AFTER_LOGISTIC, AFTER_TANH = 8, 9  # for `gradient` only: x is the activation's output
ROUGH_SWISH, ROUGH_MISH = 10, 11  # with a relative error of 3e-4, for results that are rounded to bfloat16
ROUGH = {SWISH: ROUGH_SWISH, MISH: ROUGH_MISH}
_HAS_ROUGH = TARGET.bfloat16

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444e-4  # the high part's products with small integers are exact
# The Chebyshev interpolant of 2**f from -0.5 to 0.5, with a relative error of 1e-7.
_P0, _P1, _P2, _P3, _P4, _P5 = 1.00000008, 0.693147188, 0.240221075, 0.0555035711, 0.00967603192, 0.00133908634
# A cubic for it from 0 to 1, with a relative error of 1e-4.
_Q1, _Q2, _Q3 = 0.69511664, 0.22764574, 0.07706647


class ScaleBiasActivation(NamedTuple):
    """activation(scale * x + shift), per channel. LEAKY_RELU is max(x, slope * x), so it covers linear and ReLU."""

    scale: Floats
    shift: Floats
    activation: Fixed
    slope: float  # 1 for the other activations


@inline
def exp(x: Vec) -> Vec:
    """Return exp(x) with a relative error below 3e-7. x is capped at 40, so that the result's square is finite."""
    x = minimum(40.0, maximum(-87.0, x))
    rounded = x * _LOG2_E + EXPONENT_ROUNDER
    n = rounded - EXPONENT_ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(rounded)


@inline
def _quick_exp(x: Vec, factor: float) -> Vec:
    """Return 2**(x * factor), for |x| up to 87. Swish and mish follow every layer of a net, so each step counts."""
    rounded = x * factor + EXPONENT_ROUNDER
    f = x * factor - (rounded - EXPONENT_ROUNDER)
    return (_P0 + f * (_P1 + f * (_P2 + f * (_P3 + f * (_P4 + f * _P5))))) * power_of_two(rounded)


@inline
def _logistic_divisor(x: Vec) -> Vec:
    return _quick_exp(minimum(87.0, maximum(-87.0, x)), -_LOG2_E) + 1.0


@inline
def logistic(x: Vec) -> Vec:
    return 1.0 / _logistic_divisor(x)


@inline
def _rough_exp(x: Vec, factor: float) -> Vec:
    f = fraction(x * factor)
    return scaled(1.0 + f * (_Q1 + f * (_Q2 + f * _Q3)), x * factor)


@inline
def _rough_logistic(x: Vec) -> Vec:
    return rough_reciprocal(_rough_exp(x, -_LOG2_E) + 1.0)


@inline
def activate(activation: int, slope: float, x: Vec) -> Vec:
    if _HAS_ROUGH and activation == ROUGH_SWISH:
        return x * _rough_logistic(x)
    if _HAS_ROUGH and activation == ROUGH_MISH:
        e = _rough_exp(minimum(20.0, x), _LOG2_E)
        n = e * (e + 2.0)
        return x * (n * rough_reciprocal(n + 2.0))
    if activation == LEAKY_RELU:
        return leaky(x, slope)
    if activation == RELU6:
        return minimum(6.0, maximum(0.0, x))
    if activation == SWISH:
        return x / _logistic_divisor(x)
    if activation == MISH:  # tanh(log(1 + e)) = n / (n + 2)
        e = _quick_exp(minimum(40.0, maximum(-87.0, x)), _LOG2_E)
        n = e * (e + 2.0)
        return x * (n / (n + 2.0))
    if activation == LOGISTIC:
        return logistic(x)
    if activation == TANH:
        e = exp(x + x)
        return (e - 1.0) / (e + 1.0)
    gate = minimum(6.0, maximum(0.0, x + 3.0)) * (1 / 6)
    return x * gate if activation == HARD_SWISH else gate


@inline
def gradient(activation: int, slope: float, x: Vec, dy: Vec) -> Vec:
    if activation == LEAKY_RELU:
        return where(x > 0.0, dy, dy * slope)
    if activation == RELU6:
        return where(x > 0.0, where(splat(6.0) > x, dy, 0.0), 0.0)
    if activation == AFTER_LOGISTIC:
        return dy * (x - x * x)
    if activation == AFTER_TANH:
        return dy - dy * (x * x)
    if activation == HARD_SIGMOID:
        return where(splat(9.0) > x * x, dy * (1 / 6), 0.0)
    if activation == HARD_SWISH:
        return where(splat(9.0) > x * x, dy * (x * (1 / 3) + 0.5), where(x > 0.0, dy, 0.0))
    if activation == SWISH or activation == ROUGH_SWISH:  # noqa: SIM109
        s = _rough_logistic(x) if _HAS_ROUGH and activation == ROUGH_SWISH else logistic(x)
        return dy * (s + s * (x - x * s))
    e = exp(x + x if activation == TANH else x)
    if activation == MISH or activation == ROUGH_MISH:  # noqa: SIM109
        n = e * (e + 2.0)
        r = 1.0 / (n + 2.0)
        return dy * (n * r + 4.0 * x * (e * r) * ((e + 1.0) * r))
    r = 1.0 / (e + 1.0)
    return dy * (e * r * r * (4.0 if activation == TANH else 1.0))
