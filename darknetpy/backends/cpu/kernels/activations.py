"""Activation functions and their gradients, on vectors."""

from typing import NamedTuple

from darknetpy.jit.kernel import Floats, inline
from darknetpy.jit.simd import Vec, maximum, minimum, power_of_two, splat, where

LEAKY_RELU, RELU6, LOGISTIC, TANH, SWISH, MISH, HARD_SIGMOID, HARD_SWISH = range(8)
AFTER_LOGISTIC, AFTER_TANH = -1, -2  # for `gradient` only: x is the activation's output

_ROUNDER = 1.5 * 2**23
_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444e-4  # the high part's products with small integers are exact
# The Chebyshev interpolant of 2**f from -0.5 to 0.5, with a relative error of 1e-7.
_P0, _P1, _P2, _P3, _P4, _P5 = 1.00000008, 0.693147188, 0.240221075, 0.0555035711, 0.00967603192, 0.00133908634


class ScaleBiasActivation(NamedTuple):
    """activation(scale * x + shift), per channel. LEAKY_RELU is max(x, slope * x), so it covers linear and ReLU."""

    scale: Floats
    shift: Floats
    activation: int
    slope: float  # 1 for the other activations


@inline
def exp(x: Vec) -> Vec:
    """Return exp(x) with a relative error below 3e-7. x is capped at 40, so that the result's square is finite."""
    x = minimum(40.0, maximum(-87.0, x))
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(rounded)


@inline
def logistic(x: Vec) -> Vec:
    e = exp(x)
    return e / (e + 1.0)


@inline
def swish(x: Vec) -> Vec:
    """It follows every layer of a modern net, so it has a shorter exponential, with fewer dependent steps."""
    t = minimum(126.0, maximum(-126.0, x * -_LOG2_E))
    rounded = t + _ROUNDER
    f = t - (rounded - _ROUNDER)
    square = f * f
    series = (_P0 + _P1 * f) + square * ((_P2 + _P3 * f) + square * (_P4 + _P5 * f))
    return x / (series * power_of_two(rounded) + 1.0)


@inline
def activate(activation: int, slope: float, x: Vec) -> Vec:
    if activation == LEAKY_RELU:
        return maximum(x, x * slope)
    if activation == RELU6:
        return minimum(6.0, maximum(0.0, x))
    if activation >= HARD_SIGMOID:
        gate = minimum(6.0, maximum(0.0, x + 3.0)) * (1 / 6)
        return x * gate if activation == HARD_SWISH else gate
    if activation == SWISH:
        return swish(x)
    e = exp(x + x if activation == TANH else x)
    if activation == MISH:  # tanh(log(1 + e)) = n / (n + 2)
        n = e * (e + 2.0)
        return x * (n / (n + 2.0))
    if activation == TANH:
        return (e - 1.0) / (e + 1.0)
    return e / (e + 1.0)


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
    e = exp(x + x if activation == TANH else x)
    if activation == MISH:
        n = e * (e + 2.0)
        r = 1.0 / (n + 2.0)
        return dy * (n * r + 4.0 * x * (e * r) * ((e + 1.0) * r))
    r = 1.0 / (e + 1.0)
    s = e * r
    if activation == SWISH:
        return dy * (s + x * s * r)
    return dy * (s * r * (4.0 if activation == TANH else 1.0))
