"""Turns 8-bit pixels into a net's input in one pass: an affine warp with bilinear sampling, then HSV colour jitter.

Each output row is processed in chunks that fit in the L1 cache, in four stages. `_locate` computes the source offsets
and weights, `_fetch` gathers the neighbouring pixels, `_blend` interpolates them, and `_recolour` changes the colour.
Only the gather is scalar. The other loops have no branches, so that LLVM vectorises them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy import float32, int32

from darknetpy.jit.emit import prefetch
from darknetpy.jit.kernel import inline, kernel, primitive
from darknetpy.jit.kinds import Bytes, Floats, Ints, Kind, Longs
from darknetpy.jit.pointers import not_null

CHUNK = 256
LOAD_BYTES = 8  # bytes read at once: a pixel and its right neighbour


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
    """A hue shift in turns, and factors for saturation and value. A grey image uses only `exposure`."""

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
    margin: float  # how far the border is repeated beyond the centres of the edge pixels
    fill: Floats
    rows: Ints  # where each row lies in `pixels`, or null if they are all there


class _Work(NamedTuple):
    offsets: Ints
    pairs: Longs  # pairs of adjacent pixels: a chunk from the upper row, then a chunk from the lower
    weights: Floats  # three chunks: the right neighbour's weight, the lower one's, and an inside-the-image mask


def warp(
    image: np.ndarray,
    out: np.ndarray,
    affine: Affine,
    region: Region,
    fill: Sequence[float] | None = None,
    colour: Colour = UNCHANGED,
    rows: np.ndarray | None = None,
) -> None:
    """Warp uint8 HWC `image` into `region` of `out`, float32 CHW in 0..1. Pad with `fill`, or repeat the border.

    If `image` holds only some of a picture's rows, `rows` has the index of each. The warp must then not rotate.
    """
    height, width, channels = image.shape
    _check(image, out, region)
    pixels = image if image.size >= LOAD_BYTES else np.pad(image.ravel(), (0, LOAD_BYTES))
    margin, outside = (np.inf, [0.0] * channels) if fill is None else (0.5, fill)
    height, places = (height, 0) if rows is None else (len(rows), rows.clip(0, height - 1).astype(int32))
    source = _Source(pixels, pixels.size, width, height, channels, margin, np.full(channels, outside, float32), places)
    work = _Work(np.empty(CHUNK, int32), np.empty(2 * CHUNK, np.int64), np.empty(3 * CHUNK, float32))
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
        for column in range(region.left, region.right, CHUNK):
            count = min(CHUNK, region.right - column)
            chunk = out + (row * width + column)
            _locate(source, affine, row, column, count, work)
            _fetch(source, count, work)
            for channel in range(source.channels):
                _blend(source, channel, gain, count, work, chunk + channel * plane)
            if recolour:
                _recolour(chunk, chunk + plane, chunk + 2 * plane, count, colour)


@inline
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inline
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inline
def _clamp(value: Any, high: Any) -> Any:
    """Clamp to 0..high. NaN becomes 0, so that no affine map can index outside the image."""
    return _smaller(_larger(value, float32(0)), float32(high))


@inline
def _locate(source: _Source, affine: Affine, row: int, column: int, count: int, work: _Work) -> None:
    row_x, row_y = affine.xy * float32(row) + affine.x0, affine.yy * float32(row) + affine.y0
    for i in range(count):
        along = float32(int32(column + i))
        raw_x, raw_y = affine.xx * along + row_x, affine.yx * along + row_y
        x, y = _clamp(raw_x, source.width - 1), _clamp(raw_y, source.height - 1)
        work.offsets[i] = (int32(y) * source.width + int32(x)) * source.channels
        work.weights[i] = x - float32(int32(x))
        work.weights[CHUNK + i] = y - float32(int32(y))
        inside = _larger(abs(raw_x - x), abs(raw_y - y)) <= source.margin
        work.weights[2 * CHUNK + i] = float32(1) if inside else float32(0)
    if not_null(source.rows):
        top = work.offsets[0] // (source.width * source.channels)
        for i in range(count):
            work.offsets[i] += (source.rows[top] - top) * source.width * source.channels


@primitive(Kind.LONG, Kind.BYTES)
def _load_unaligned(builder: ir.IRBuilder, pointer: Any) -> Any:
    return builder.load(pointer, align=1, typ=ir.IntType(8 * LOAD_BYTES))


@primitive(Kind.NOTHING, Kind.BYTES)
def _prefetch(builder: ir.IRBuilder, pointer: Any) -> None:
    prefetch(builder, pointer)


@inline
def _fetch(source: _Source, count: int, work: _Work) -> None:
    """Load each position's 2x2 pixels. A neighbour past the last column or row has weight 0, so any bytes will do."""
    last, stride = source.size - LOAD_BYTES, source.width * source.channels
    for i in range(0, count, 8):  # the image is unlikely to be in the CPU cache, so prefetch the next rows
        _prefetch(source.pixels + (work.offsets[i] + 4 * stride))
        _prefetch(source.pixels + (work.offsets[i] + 5 * stride))
    furthest = int32(0)
    for i in range(count):
        furthest = _larger(furthest, work.offsets[i])
    if furthest + stride <= last:
        for i in range(count):
            upper = source.pixels + work.offsets[i]
            work.pairs[i], work.pairs[CHUNK + i] = _load_unaligned(upper), _load_unaligned(upper + stride)
    else:
        for i in range(count):
            work.pairs[i] = _load_near_end(source.pixels, work.offsets[i], last)
            work.pairs[CHUNK + i] = _load_near_end(source.pixels, work.offsets[i] + stride, last)


@inline
def _load_near_end(pixels: Bytes, offset: int, last: int) -> int:
    start = min(offset, last)
    return _load_unaligned(pixels + start) >> (8 * min(offset - start, LOAD_BYTES - 1))


@inline
def _lerp_row(pair: int, left_shift: int, right_shift: int, weight: float) -> Any:
    left, right = float32(int32((pair >> left_shift) & 255)), float32(int32((pair >> right_shift) & 255))
    return left + weight * (right - left)


@inline
def _blend(source: _Source, channel: int, gain: Any, count: int, work: _Work, out: Floats) -> None:
    left_shift, right_shift, fill = 8 * channel, 8 * (channel + source.channels), source.fill[channel]
    for i in range(count):
        upper = _lerp_row(work.pairs[i], left_shift, right_shift, work.weights[i])
        lower = _lerp_row(work.pairs[CHUNK + i], left_shift, right_shift, work.weights[i])
        value = (upper + work.weights[CHUNK + i] * (lower - upper)) * float32(1 / 255)
        out[i] = _clamp((value if work.weights[2 * CHUNK + i] > 0 else fill) * gain, 1)


@inline
def _recolour(reds: Floats, greens: Floats, blues: Floats, count: int, colour: Colour) -> None:
    """Apply `colour` in place, by converting to HSV and back. The hue is measured in sixths of a turn."""
    one, two, four, six, tiny = float32(1), float32(2), float32(4), float32(6), float32(1e-12)
    shift = six * (colour.hue - float32(int32(colour.hue)) + two)  # whole turns keep the sum positive
    for i in range(count):
        r, g, b = reds[i], greens[i], blues[i]
        value = _larger(r, _larger(g, b))
        chroma = value - _smaller(r, _smaller(g, b))
        hue_numerator = g - b if value == r else (b - r + two * chroma if value == g else r - g + four * chroma)
        hue = hue_numerator / (chroma + tiny) + shift
        hue -= six * float32(int32(hue * float32(1 / 6)))
        saturation = _smaller(chroma / (value + tiny) * colour.saturation, one)
        value = _smaller(value * colour.exposure, one)
        chroma = value * saturation
        reds[i] = value - chroma * _clamp(two - abs(hue - float32(3)), 1)
        greens[i] = value - chroma * _clamp(abs(hue - two) - one, 1)
        blues[i] = value - chroma * _clamp(abs(hue - four) - one, 1)
