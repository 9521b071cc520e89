"""Random numbers that can be reproduced from a seed and a position in the run."""

from random import Random


def make_rng(seed: int, purpose: str, position: int) -> Random:
    """Return Python's generator, because NumPy's takes ten times as long for one number while holding the GIL."""
    return Random(f"{seed} {purpose} {position}")


def random_scale(rng: Random, limit: float) -> float:
    """Return a factor between 1 and `limit`, or with probability 0.5 its reciprocal. A limit of 0 or less gives 1."""
    scale = rng.uniform(1, limit) if limit > 0 else 1.0
    return scale if rng.random() < 0.5 else 1 / scale
