"""Updates, each one pass over a stretch of the arenas, which also clears the gradients."""

from typing import NamedTuple

from darknetpy.backends.cpu.jit import Floats, kernel
from darknetpy.backends.cpu.simd import load, sqrt, store
from darknetpy.backends.cpu.target import LANES

FLOATS_PER_JOB = 1 << 15


class Stretch(NamedTuple):
    values: Floats
    gradients: Floats
    momentum: Floats
    size: int
    rate: float
    scale: float
    decay: float


@kernel
def sgd(job: int, scratch: Floats, s: Stretch, momentum: float) -> None:
    for i in range(job * FLOATS_PER_JOB, min(s.size, (job + 1) * FLOATS_PER_JOB), LANES):
        value = load(s.values + i)
        velocity = load(s.momentum + i) * momentum + (load(s.gradients + i) * s.scale + value * s.decay)
        store(s.momentum + i, velocity)
        store(s.values + i, value - velocity * s.rate)
        store(s.gradients + i, 0.0)


@kernel
def adam(
    job: int, scratch: Floats, s: Stretch, squares: Floats, fade: float, square_fade: float, epsilon: float
) -> None:
    """The fades are 1 - beta. The caller folds the bias corrections into the rate and epsilon."""
    for i in range(job * FLOATS_PER_JOB, min(s.size, (job + 1) * FLOATS_PER_JOB), LANES):
        value, mean, square = load(s.values + i), load(s.momentum + i), load(squares + i)
        g = load(s.gradients + i) * s.scale + value * s.decay
        mean, square = mean + (g - mean) * fade, square + (g * g - square) * square_fade
        store(s.momentum + i, mean)
        store(squares + i, square)
        store(s.values + i, value - mean * s.rate / (sqrt(square) + epsilon))
        store(s.gradients + i, 0.0)


@kernel
def blend(job: int, scratch: Floats, target: Floats, source: Floats, size: int, share: float) -> None:
    for i in range(job * FLOATS_PER_JOB, min(size, (job + 1) * FLOATS_PER_JOB), LANES):
        old, new = load(target + i), load(source + i)
        store(target + i, new if share == 1 else old + (new - old) * share)
