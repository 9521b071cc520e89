"""One pass from 8-bit pixels to a net's input: bilinear sampling along an affine map, then a change of colour.

Rows are done in pieces that stay in the first-level cache. Only the fetching of pixels is scalar; the loops on
either side of it are kept free of branches so that LLVM vectorises them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy import float32, int32

from darknetpy.jit.emit import prefetch
from darknetpy.jit.kernel import Bytes, Floats, Ints, Kind, Longs, inline, kernel, primitive

PIECE = 256
FETCH = 8  # bytes read at once: a pixel and its right neighbour


class Affine(NamedTuple):
    """The output pixel (column, row) comes from x = xx·column + xy·row + x0, and likewise y."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float


class Region(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Colour(NamedTuple):
    """Turns to add to the hue, and factors for saturation and value. A grey image takes only the last."""

    hue: float
    saturation: float
    exposure: float


UNCHANGED = Colour(0.0, 1.0, 1.0)


class _Source(NamedTuple):
    pixels: Bytes
    size: int
    width: int
    height: int
    channels: int
    margin: float  # how far outside the outermost pixels' centres the border is repeated
    fill: Floats


class _Work(NamedTuple):
    offsets: Ints
    pairs: Longs  # the upper row's, then the lower's
    weights: Floats  # of the right neighbour, of the lower one, and 1 where the position is in the image


def warp(
    image: np.ndarray,
    out: np.ndarray,
    affine: Affine,
    region: Region,
    fill: Sequence[float] | None = None,
    colour: Colour = UNCHANGED,
) -> None:
    """Write `region` of `out`, float32 CHW in 0..1, from uint8 HWC. Outside the image is `fill`, or else its border."""
    height, width, channels = image.shape
    _check(image, out, region)
    pixels = image if image.size >= FETCH else np.pad(image.ravel(), (0, FETCH))
    margin, outside = (np.inf, [0.0] * channels) if fill is None else (0.5, fill)
    source = _Source(pixels, pixels.size, width, height, channels, margin, np.full(channels, outside, float32))
    work = _Work(np.empty(PIECE, int32), np.empty(2 * PIECE, np.int64), np.empty(3 * PIECE, float32))
    _warp.run(1, source, out, out.shape[2], out[0].size, affine, region, colour, work)


def _check(image: np.ndarray, out: np.ndarray, region: Region) -> None:
    channels, height, width = out.shape
    if not (
        (image.dtype, out.dtype) == (np.uint8, float32)
        and image.flags.c_contiguous
        and out.flags.carray
        and 0 < image.size < 2**31
        and image.shape[2] == channels in (1, 3)
        and 0 <= region.left <= region.right <= width
        and 0 <= region.top <= region.bottom <= height
    ):
        raise ValueError(f"cannot warp {image.dtype} {image.shape} into {region} of {out.dtype} {out.shape}")


@kernel
def _warp(
    job: int,
    scratch: Floats,
    source: _Source,
    out: Floats,
    width: int,
    plane: int,
    affine: Affine,
    region: Region,
    colour: Colour,
    work: _Work,
) -> None:
    recolour = source.channels == 3 and (colour.hue != 0 or colour.saturation != 1 or colour.exposure != 1)
    gain = float32(1) if recolour else colour.exposure
    for row in range(region.top, region.bottom):
        for column in range(region.left, region.right, PIECE):
            count = min(PIECE, region.right - column)
            piece = out + (row * width + column)
            _locate(source, affine, row, column, count, work)
            _fetch(source, count, work)
            for channel in range(source.channels):
                _blend(source, channel, gain, count, work, piece + channel * plane)
            if recolour:
                _recolour(piece, piece + plane, piece + 2 * plane, count, colour)


@inline
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inline
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def _clamp(value: Any, high: Any) -> Any:
    """To 0..high. NaN gives 0, so no map can lead outside the image's memory."""
    return _smaller(_larger(value, float32(0)), float32(high))


@inline
def _locate(source: _Source, affine: Affine, row: int, column: int, count: int, work: _Work) -> None:
    row_x, row_y = affine.xy * float32(row) + affine.x0, affine.yy * float32(row) + affine.y0
    for i in range(count):
        along = float32(int32(column + i))
        free_x, free_y = affine.xx * along + row_x, affine.yx * along + row_y
        x, y = _clamp(free_x, source.width - 1), _clamp(free_y, source.height - 1)
        work.offsets[i] = (int32(y) * source.width + int32(x)) * source.channels
        work.weights[i] = x - float32(int32(x))
        work.weights[PIECE + i] = y - float32(int32(y))
        inside = _larger(abs(free_x - x), abs(free_y - y)) <= source.margin
        work.weights[2 * PIECE + i] = float32(1) if inside else float32(0)


@primitive(Kind.LONG, Kind.BYTES)
def _load_unaligned(builder: ir.IRBuilder, pointer: Any) -> Any:
    long = ir.IntType(8 * FETCH)
    return builder.load(builder.bitcast(pointer, long.as_pointer()), align=1, typ=long)


@primitive(Kind.NOTHING, Kind.BYTES)
def _prefetch(builder: ir.IRBuilder, pointer: Any) -> None:
    prefetch(builder, pointer)


@inline
def _fetch(source: _Source, count: int, work: _Work) -> None:
    """A neighbour past the last column or row has no weight, so any bytes will do for it."""
    last, stride = source.size - FETCH, source.width * source.channels
    for i in range(0, count, 8):  # a cached image is cold in memory, so ask early for rows that come soon
        _prefetch(source.pixels + (work.offsets[i] + 4 * stride))
        _prefetch(source.pixels + (work.offsets[i] + 5 * stride))
    furthest = int32(0)
    for i in range(count):
        furthest = _larger(furthest, work.offsets[i])
    if furthest + stride <= last:
        for i in range(count):
            upper = source.pixels + work.offsets[i]
            work.pairs[i], work.pairs[PIECE + i] = _load_unaligned(upper), _load_unaligned(upper + stride)
    else:
        for i in range(count):
            work.pairs[i] = _load_near_end(source.pixels, work.offsets[i], last)
            work.pairs[PIECE + i] = _load_near_end(source.pixels, work.offsets[i] + stride, last)


@inline
def _load_near_end(pixels: Bytes, offset: int, last: int) -> int:
    start = min(offset, last)
    return _load_unaligned(pixels + start) >> (8 * min(offset - start, FETCH - 1))


@inline
def _along_row(pair: int, left_shift: int, right_shift: int, weight: float) -> Any:
    left, right = float32(int32((pair >> left_shift) & 255)), float32(int32((pair >> right_shift) & 255))
    return left + weight * (right - left)


@inline
def _blend(source: _Source, channel: int, gain: Any, count: int, work: _Work, out: Floats) -> None:
    left_shift, right_shift, fill = 8 * channel, 8 * (channel + source.channels), source.fill[channel]
    for i in range(count):
        upper = _along_row(work.pairs[i], left_shift, right_shift, work.weights[i])
        lower = _along_row(work.pairs[PIECE + i], left_shift, right_shift, work.weights[i])
        value = (upper + work.weights[PIECE + i] * (lower - upper)) * float32(1 / 255)
        out[i] = _clamp((value if work.weights[2 * PIECE + i] > 0 else fill) * gain, 1)


@inline
def _recolour(reds: Floats, greens: Floats, blues: Floats, count: int, colour: Colour) -> None:
    """Through HSV, with the hue in sixths of a turn."""
    one, two, four, six, tiny = float32(1), float32(2), float32(4), float32(6), float32(1e-12)
    shift = six * (colour.hue - float32(int32(colour.hue)) + two)  # whole turns keep the sum positive
    for i in range(count):
        r, g, b = reds[i], greens[i], blues[i]
        value = _larger(r, _larger(g, b))
        chroma = value - _smaller(r, _smaller(g, b))
        lean = g - b if value == r else (b - r + two * chroma if value == g else r - g + four * chroma)
        hue = lean / (chroma + tiny) + shift
        hue -= six * float32(int32(hue * float32(1 / 6)))
        saturation = _smaller(chroma / (value + tiny) * colour.saturation, one)
        value = _smaller(value * colour.exposure, one)
        chroma = value * saturation
        reds[i] = value - chroma * _clamp(two - abs(hue - float32(3)), 1)
        greens[i] = value - chroma * _clamp(abs(hue - two) - one, 1)
        blues[i] = value - chroma * _clamp(abs(hue - four) - one, 1)
