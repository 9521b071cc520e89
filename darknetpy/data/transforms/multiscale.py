"""Input sizes for multi-scale training (`random` and `grow_from`). Each depends only on the seed and the step."""

from darknetpy.data.transforms.rng import make_rng, random_scale

DEFAULT_RANGE = 1.4
GROWN_AT = 0.8  # the fraction of the run at which the input reaches its full size


def growth(step: float, steps: int, first: float) -> float:
    """Return the input's side at this step, as a fraction of its full side."""
    return first + (1 - first) * min(step / (GROWN_AT * max(steps, 1)), 1)


def shrunk(size: tuple[int, int], fraction: float, stride: int) -> tuple[int, int]:
    """Scale `size` by `fraction`, removing whole multiples of `stride` so that a fraction of 1 gives `size` exactly."""
    height, width = (side - stride * min(round(side * (1 - fraction) / stride), (side - 1) // stride) for side in size)
    return height, width


def scaled_size(
    step: int, steps: int, seed: int, *, height: int, width: int, random: float, stride: int
) -> tuple[int, int]:
    """Return (height, width) by AlexeyAB's rule: a random scale of the cfg's size, largest at the start and the end."""
    limit = DEFAULT_RANGE if random == 1 else max(random, 1 / random)
    factor = limit if step < 10 or step >= steps - 100 else random_scale(make_rng(seed, "size", step // 10), limit)
    new_height, new_width = (int(factor * side / stride + 1.5) * stride for side in (height, width))
    if factor < 1 and (new_height > height or new_width > width):
        return height, width
    return new_height, new_width


def square_detector_size(step: int, steps: int, seed: int) -> tuple[int, int]:
    """Return the size by pjreddie's rule for detectors, which ignores the cfg's size."""
    side = 608 if step >= steps - 200 else 32 * make_rng(seed, "size", step // 10).randint(10, 19)
    return side, side


def square_classifier_size(step: int, seed: int) -> tuple[int, int]:
    """Return the size by pjreddie's rule for `random` in [net]."""
    side = 32 * make_rng(seed, "size", step // 40).randint(4, 14)
    return side, side
