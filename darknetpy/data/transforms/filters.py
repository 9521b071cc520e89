"""Blur and noise, on contiguous float32 (channels, height, width) images."""

import numpy as np
from numpy import float32, int32, uint32

from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats

# Noise is the sum of four uniform random bytes, which is close enough to a normal distribution.
_BYTE_SUM_MEAN = 4 * 127.5
_BYTE_SUM_DEVIATION = (4 * (256**2 - 1) / 12) ** 0.5


def blur(image: np.ndarray, out: np.ndarray, size: int) -> None:
    """Apply a Gaussian blur of `size` taps (made odd), with OpenCV's sigma for that size and a replicated border."""
    _check(image, out)
    radius = size // 2
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (0.3 * (radius - 1) + 0.8)) ** 2)
    line = np.empty(image.shape[2] + 2 * radius, float32)
    _blur.run(1, image, out, *image.shape, (taps / taps.sum()).astype(float32), radius, line)


def add_noise(image: np.ndarray, deviation: float, seed: int) -> None:
    """Add noise in place and clip to 0..1. `seed` has 32 bits."""
    _check(image, image)
    _add_noise.run(1, image, image.size, deviation / _BYTE_SUM_DEVIATION, seed)


def _check(image: np.ndarray, out: np.ndarray) -> None:
    if image.shape != out.shape or not all(a.dtype == float32 and a.flags.carray for a in (image, out)):
        raise ValueError(f"cannot filter {image.dtype} {image.shape} into {out.dtype} {out.shape}")


@inline
def _accumulate(source: Floats, weight: float, total: Floats, count: int, first: bool) -> None:
    for i in range(count):
        total[i] = weight * source[i] + (float32(0) if first else total[i])


@kernel
def _blur(
    job: int,
    scratch: Floats,
    image: Floats,
    out: Floats,
    channels: int,
    height: int,
    width: int,
    taps: Floats,
    radius: int,
    line: Floats,
) -> None:
    for channel in range(channels):
        for row in range(height):
            for tap in range(2 * radius + 1):
                source_row = channel * height + min(max(row + tap - radius, 0), height - 1)
                _accumulate(image + source_row * width, taps[tap], line + radius, width, tap == 0)
            for i in range(radius):
                line[i] = line[radius]
                line[radius + width + i] = line[radius + width - 1]
            for tap in range(2 * radius + 1):
                _accumulate(line + tap, taps[tap], out + (channel * height + row) * width, width, tap == 0)


@kernel
def _add_noise(job: int, scratch: Floats, image: Floats, count: int, gain: float, seed: int) -> None:
    """Hash each position for its random bits, because a generator's state would stop the loop from vectorising."""
    for i in range(count):
        bits = uint32(i + seed)
        bits = uint32((bits ^ (bits >> 16)) * 0x85EBCA6B)  # MurmurHash3's finaliser
        bits = uint32((bits ^ (bits >> 13)) * 0xC2B2AE35)
        bits = uint32(bits ^ (bits >> 16))
        total = int32((bits & 255) + ((bits >> 8) & 255) + ((bits >> 16) & 255) + (bits >> 24))
        value = image[i] + gain * (float32(total) - float32(_BYTE_SUM_MEAN))
        value = value if value > float32(0) else float32(0)
        image[i] = value if value < float32(1) else float32(1)
