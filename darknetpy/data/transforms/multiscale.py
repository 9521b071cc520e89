"""Input sizes under `random` or `grow_from`. Each depends only on the seed and the update, counted from 0."""

from random import Random

from darknetpy.data.transforms.rng import make_rng, random_scale

DEFAULT_RANGE = 1.4
GROWN_AT = 0.8  # of the run


def growth(update: float, updates: int, first: float) -> float:
    """The input's share of its full side."""
    return first + (1 - first) * min(update / (GROWN_AT * max(updates, 1)), 1)


def shrunk(size: tuple[int, int], share: float, step: int) -> tuple[int, int]:
    """Whole steps are taken off, so that the last size is the cfg's own."""
    height, width = (side - step * min(round(side * (1 - share) / step), (side - 1) // step) for side in size)
    return height, width


def scaled_size(
    update: int, updates: int, seed: int, *, height: int, width: int, random: float, step: int
) -> tuple[int, int]:
    """AlexeyAB's rule: (height, width) scaled about the cfg's size, largest at the start and the end."""
    limit = DEFAULT_RANGE if random == 1 else max(random, 1 / random)
    factor = limit if update < 10 or update >= updates - 100 else random_scale(_stream(seed, update // 10), limit)
    new_height, new_width = (int(factor * side / step + 1.5) * step for side in (height, width))
    if factor < 1 and (new_height > height or new_width > width):
        return height, width
    return new_height, new_width


def square_detector_size(update: int, updates: int, seed: int) -> tuple[int, int]:
    """pjreddie's rule for detectors, whatever the cfg's size."""
    side = 608 if update >= updates - 200 else 32 * _stream(seed, update // 10).randint(10, 19)
    return side, side


def square_classifier_size(update: int, seed: int) -> tuple[int, int]:
    """pjreddie's rule for `random` in [net]."""
    side = 32 * _stream(seed, update // 40).randint(4, 14)
    return side, side


def _stream(seed: int, period: int) -> Random:
    return make_rng(seed, "size", period)
