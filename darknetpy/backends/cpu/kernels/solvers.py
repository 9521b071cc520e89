"""Kernels over whole parameter arenas. The optimizer step is one pass, which also clears the gradients."""

from typing import NamedTuple

from darknetpy.backends.updates import Method
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats
from darknetpy.jit.simd import Vec, load, splat, sqrt, store, where
from darknetpy.jit.target import LANES

FLOATS_PER_JOB = 1 << 14
DARKNET, SGD, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM = map(int, Method)


class ParamSpan(NamedTuple):
    """One range of parameters in each arena. Optimizer state that the method does not use is null."""

    values: Floats
    gradients: Floats
    momentum: Floats
    squares: Floats
    size: int


class Rule(NamedTuple):
    method: int
    lr: float
    scale: float
    decay: float
    l1: bool
    mu: float
    one_minus_beta1: float  # 1 - mu, passed in because float32 would compute it too inexactly
    one_minus_beta2: float  # 1 - rho
    epsilon: float


@inline
def regularized(rule: Rule, value: Vec) -> Vec:
    """Return the gradient of the penalty that weight decay stands for."""
    return where(value > 0.0, 1.0, where(splat(0.0) > value, -1.0, 0.0)) if rule.l1 else value


@inline
def _momentum_step(rule: Rule, momentum: Floats, g: Vec) -> Vec:
    m = load(momentum) * rule.mu + (g if rule.method == DARKNET else g * rule.lr)
    store(momentum, m)
    if rule.method == NESTEROV:
        return g * rule.lr + m * rule.mu
    return m * rule.lr if rule.method == DARKNET else m


@inline
def _adaptive_step(rule: Rule, momentum: Floats, squares: Floats, g: Vec) -> Vec:
    s = load(squares)
    s = s + g * g if rule.method == ADAGRAD else s + (g * g - s) * rule.one_minus_beta2
    store(squares, s)
    if rule.method == ADADELTA:
        m = load(momentum)
        d = g * sqrt((m + rule.epsilon) / (s + rule.epsilon))
        store(momentum, m + (d * d - m) * rule.one_minus_beta1)
        return d * rule.lr
    if rule.method == ADAM:
        g = load(momentum) + (g - load(momentum)) * rule.one_minus_beta1
        store(momentum, g)
    return g * rule.lr / (sqrt(s) + rule.epsilon)


@kernel
def update(job: int, s: ParamSpan, rule: Rule) -> None:
    for i in range(job * FLOATS_PER_JOB, min(s.size, (job + 1) * FLOATS_PER_JOB), LANES):
        value = load(s.values + i)
        g = load(s.gradients + i) * rule.scale + regularized(rule, value) * rule.decay
        if rule.method <= NESTEROV:
            step = _momentum_step(rule, s.momentum + i, g)
        else:
            step = _adaptive_step(rule, s.momentum + i, s.squares + i, g)
        store(s.values + i, value - step)
        store(s.gradients + i, 0.0)


@kernel
def sum_squares(job: int, values: Floats, size: int, sums: Floats) -> None:
    """Write each job's sum of squares to `sums`, as one vector of partial sums."""
    total = splat(0.0)
    for i in range(job * FLOATS_PER_JOB, min(size, (job + 1) * FLOATS_PER_JOB), LANES):
        total = total + load(values + i) * load(values + i)
    store(sums + job * LANES, total)


@kernel
def lerp(job: int, target: Floats, source: Floats, size: int, fraction: float) -> None:
    for i in range(job * FLOATS_PER_JOB, min(size, (job + 1) * FLOATS_PER_JOB), LANES):
        old, new = load(target + i), load(source + i)
        store(target + i, new if fraction == 1 else where(old == new, new, old + (new - old) * fraction))
