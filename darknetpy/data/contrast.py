"""Converts 16-bit, floating-point and transparent images to opaque 8-bit pixels without losing their contrast."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

PixelRange = tuple[float, ...]  # the values of black and white, or empty if they are not known

FULL_RANGE = (0.0, 65535.0)
BACKGROUNDS = (255, 0, 128)  # grey levels for behind a transparent image, in order of preference
MAX_HIDDEN_FRACTION = 0.1
NEAR_LEVELS = 32  # a pixel counts as hidden if its grey level is closer than this to the background's
_BLANK_FRACTION = 0.9
_MARGIN = 0.25  # outliers may widen the range by this fraction at each end
_MIN_LEVELS_TO_TRIM = 16


def to_eight_bits(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """Scale `pixel_range` to 0..255. Integers default to the 16-bit range, and alpha always uses its full range."""
    low, high = pixel_range or (find_range([pixels]) if pixels.dtype.kind == "f" else ()) or FULL_RANGE
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (pixels.astype(np.result_type(pixels, np.float32)) - low) / ((high - low) / 255)
    if pixels.shape[2] == 4:
        levels[..., 3] = pixels[..., 3] / (1 / 255 if pixels.dtype.kind == "f" else 257)
    return np.asarray(np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)), np.uint8)


def find_range(images: Iterable[np.ndarray]) -> PixelRange:
    """Return the range of values in HWC images of more than 8 bits, or () if they hold only one value."""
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
    """Return the minimum and maximum, limiting outliers such as faulty sensor pixels or a missing-data marker."""
    values = _finite_values(pixels)
    inliers = values
    if len(values) >= _MIN_LEVELS_TO_TRIM and min(pixels.shape[:2]) > 2:
        neighbours = pixels[:-2, 1:-1], pixels[2:, 1:-1], pixels[1:-1, :-2], pixels[1:-1, 2:]
        smooth = _finite_values(pixels[1:-1, 1:-1].clip(np.fmin.reduce(neighbours), np.fmax.reduce(neighbours)))
        if len(smooth) >= _MIN_LEVELS_TO_TRIM:
            inliers = smooth[1:-1]
    if not len(values):
        return []
    margin = _MARGIN * (inliers[-1] - inliers[0])
    return [float(max(values[0], inliers[0] - margin)), float(min(values[-1], inliers[-1] + margin))]


def _finite_values(pixels: np.ndarray) -> np.ndarray:
    """Return the distinct finite values in ascending order."""
    if pixels.dtype == np.uint16:  # counting is much faster than sorting
        return np.flatnonzero(np.bincount(pixels.ravel())).astype(float)
    return np.unique(pixels[np.isfinite(pixels)]).astype(float)


def is_transparent(image: Image.Image | np.ndarray) -> bool:
    """Return whether the image's alpha varies. Constant alpha is ignored, since screen captures fill it with zeros."""
    if isinstance(image, np.ndarray):
        return image.shape[2] == 4 and bool(np.ptp(image[..., 3]))
    return image.mode == "RGBA" and bool(np.ptp(np.asarray(image.getchannel("A"))))


def is_blank_without_alpha(image: Image.Image) -> bool:
    """Return whether an RGBA image's visible pixels have the same grey level as its transparent ones."""
    grey, alpha = image.convert("L"), image.getchannel("A")
    hidden = np.flatnonzero(grey.histogram(alpha.point(lambda value: 255 * (value == 0))))
    return len(hidden) == 1 and _hidden_fraction(_visible_levels(image), hidden[0]) > _BLANK_FRACTION


def on_background(image: Image.Image) -> Image.Image:
    """Composite an RGBA image onto the first background that hides little of it, or else the one that hides least."""
    levels = _visible_levels(image)
    level = min(BACKGROUNDS, key=lambda level: max(_hidden_fraction(levels, level), MAX_HIDDEN_FRACTION))
    result = Image.new("RGB", image.size, (level,) * 3)
    result.paste(image, mask=image)
    return result


def _visible_levels(image: Image.Image) -> np.ndarray:
    """Return the histogram of grey levels, without the mostly transparent pixels, whose colour is arbitrary."""
    alpha = image.getchannel("A")
    half = np.asarray(alpha).max() / 2
    return np.array(image.convert("L").histogram(alpha.point(lambda value: 255 * int(value > half))))


def _hidden_fraction(levels: np.ndarray, background: int) -> float:
    return float(levels[abs(np.arange(256) - background) < NEAR_LEVELS].sum() / levels.sum())
