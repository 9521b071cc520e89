"""Keeping an image's contrast as it becomes opaque 8-bit pixels."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

PixelRange = tuple[float, ...]  # the values of black and white, or empty if they are not known

FULL_RANGE = (0.0, 65535.0)
BACKGROUNDS = (255, 0, 128)  # the first that hides at most MAX_HIDDEN_SHARE is used, or else the one that hides least
MAX_HIDDEN_SHARE = 0.1
NEAR_LEVELS = 32  # a grey level that is nearer than this to the background is hidden on it
_BLANK_SHARE = 0.9
_MARGIN = 0.25  # of the range of the other pixels, by which outliers may widen it
_MANY_LEVELS = 16


def to_eight_bits(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Without a range, integers have that of 16 bits. A fourth channel is alpha, which always has its full range."""
    low, high = pixel_range or (find_range([pixels]) if pixels.dtype.kind == "f" else ()) or FULL_RANGE
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (pixels.astype(np.result_type(pixels, np.float32)) - low) / ((high - low) / 255)
    if pixels.shape[2] == 4:
        levels[..., 3] = pixels[..., 3] / (1 / 255 if pixels.dtype.kind == "f" else 257)
    return np.asarray(np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)), np.uint8)


def find_range(images: Iterable[np.ndarray]) -> PixelRange:
    """The range that HWC images of more than 8 bits use. It is empty if they hold one value only."""
    bounds, is_float = [], False
    for pixels in images:
        bounds += _bounds(pixels[..., :3])
        is_float |= pixels.dtype.kind == "f"
    if not bounds or (low := min(bounds)) == (high := max(bounds)):
        return ()
    # An image that was widened from 8 bits must give the same pixels as its 8-bit copy.
    for top in (1.0, 255.0) if is_float else FULL_RANGE[1:]:
        if 0 <= low < high <= top < 2 * (high - low):
            return 0.0, top
    return low, high


def _bounds(pixels: np.ndarray) -> list[float]:
    """The least and greatest value. Faulty sensor cells and a marker for missing data must not use up the range."""
    values = _finite_values(pixels)
    usual = values
    if len(values) >= _MANY_LEVELS and min(pixels.shape[:2]) > 2:
        neighbours = pixels[:-2, 1:-1], pixels[2:, 1:-1], pixels[1:-1, :-2], pixels[1:-1, 2:]
        smooth = _finite_values(pixels[1:-1, 1:-1].clip(np.fmin.reduce(neighbours), np.fmax.reduce(neighbours)))
        if len(smooth) >= _MANY_LEVELS:
            usual = smooth[1:-1]
    if not len(values):
        return []
    margin = _MARGIN * (usual[-1] - usual[0])
    return [float(max(values[0], usual[0] - margin)), float(min(values[-1], usual[-1] + margin))]


def _finite_values(pixels: np.ndarray) -> np.ndarray:
    """Each value once, in order."""
    if pixels.dtype == np.uint16:  # counting is much faster than sorting
        return np.flatnonzero(np.bincount(pixels.ravel())).astype(float)
    return np.unique(pixels[np.isfinite(pixels)]).astype(float)


def is_transparent(image: Image.Image | np.ndarray) -> bool:
    """Whether it has an alpha that varies. Screen captures fill that channel with zeros, and mean nothing by it."""
    if isinstance(image, np.ndarray):
        return image.shape[2] == 4 and bool(np.ptp(image[..., 3]))
    return image.mode == "RGBA" and bool(np.ptp(np.asarray(image.getchannel("A"))))


def is_blank_without_alpha(image: Image.Image) -> bool:
    """Whether an RGBA image is drawn in the very colour that its transparent pixels have."""
    grey, alpha = image.convert("L"), image.getchannel("A")
    hidden = np.flatnonzero(grey.histogram(alpha.point(lambda value: 255 * (value == 0))))
    return len(hidden) == 1 and _hidden_share(_visible_levels(image), hidden[0]) > _BLANK_SHARE


def on_background(image: Image.Image) -> Image.Image:
    """An RGBA image as RGB, on white, black or grey."""
    levels = _visible_levels(image)
    level = min(BACKGROUNDS, key=lambda level: max(_hidden_share(levels, level), MAX_HIDDEN_SHARE))
    result = Image.new("RGB", image.size, (level,) * 3)
    result.paste(image, mask=image)
    return result


def _visible_levels(image: Image.Image) -> np.ndarray:
    """How many pixels have each grey level. The faint ones at the edges are left out, as their colour is arbitrary."""
    alpha = image.getchannel("A")
    half = np.asarray(alpha).max() / 2
    return np.array(image.convert("L").histogram(alpha.point(lambda value: 255 * int(value > half))))


def _hidden_share(levels: np.ndarray, background: int) -> float:
    return float(levels[abs(np.arange(256) - background) < NEAR_LEVELS].sum() / levels.sum())
