"""Random draws that can be made again from a seed and a position."""

from random import Random


def make_rng(seed: int, purpose: str, position: int) -> Random:
    """Python's generator, since NumPy's takes ten times as long for one number, all of it under the GIL."""
    return Random(f"{seed} {purpose} {position}")


def random_scale(rng: Random, limit: float) -> float:
    """Between 1 and `limit`, which may be below 1, or the reciprocal at even odds. A limit of 0 or less is 1."""
    scale = rng.uniform(1, limit) if limit > 0 else 1.0
    return scale if rng.random() < 0.5 else 1 / scale
