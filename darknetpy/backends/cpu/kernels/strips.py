"""Packing the operands of the direct convolution (`direct.py`), in the format that its microkernel multiplies."""

from typing import Any, NamedTuple

from darknetpy.backends.cpu.kernels import pairs
from darknetpy.backends.cpu.microkernel import Operands
from darknetpy.jit.emit import FLOAT, SHORT
from darknetpy.jit.kinds import ELEMENTS, Bytes, Floats, Ints, Kind
from darknetpy.jit.routine import routine
from darknetpy.jit.simd import copy_first, load, load_bfloat16_pairs, splat, sqrt, store, store_first
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, Variable, branches, choose, larger, loop, on_stack, smaller, when

ROW_GROUP = min(LANES, 8)  # pixels that are quantized together; the scratch memory has room for a whole last group


class Source(NamedTuple):
    """A `TensorView` of any type. Its kernel is compiled only once, and leaves the values to routines."""

    data: Bytes
    n: int
    h: int
    w: int
    c: int
    pitch: int
    item_size: int
    is_large: bool


class Strips(NamedTuple):
    """The division of the output into strips of whole rows, and the layout of one strip's packed input."""

    h: int  # of the output
    w: int
    rows: int  # per strip
    per_image: int
    stride: int  # input rows per output row
    span: int  # input rows under one output row
    top: int  # padding
    left: int
    width: int  # packed pixels per row
    pitch: int  # packed values per pixel
    planes: int  # more than 1 where the input is NCHW, and each channel is packed as an image of its own
    size: int  # packed values per plane; 0 where the input is read in place
    group_step: int  # input channels between groups
    taps: int
    pixels: Ints  # offsets of each output's window
    patch: Ints  # offsets within a window, by tap, then channel


class Strip(NamedTuple):
    image: int
    first_row: int
    rows: int
    group: int


class Packing(NamedTuple):
    source: Kind
    operands: Operands
    is_flat: bool = False  # whether a strip is a run of the input's pixels, which can be paired without a copy


def _pixel(packing: Packing, x: Source, image: Any, row: Any, column: Any, channel: Any) -> Pointer:
    return x.data.to(ELEMENTS[packing.source]) + (((image * x.h + row) * x.w + column) * x.pitch + channel)


def _packed_pixels(strips: Strips, rows: Any) -> Any:
    return ((rows - 1) * strips.stride + strips.span) * strips.width


def _clear(target: Pointer, count: Any) -> None:
    for i in loop(0, count, LANES):
        store_first(target + i, count - i, 0.0)


def _copy_rows(target: Pointer, width: Any, source: Pointer, pitch: Any, rows: Any, columns: Any) -> None:
    """Gather `columns` values of each row into rows of `width`, padded with 0. May write a vector past the end."""
    for is_dense in branches((pitch <= columns) & (pitch >= columns) & (width <= columns)):
        if is_dense:
            whole = rows * columns // LANES * LANES
            for i in loop(0, whole, LANES):
                copy_first(target + i, LANES, source + i, LANES)
            copy_first(target + whole, LANES, source + whole, rows * columns - whole)
            continue
        for row in loop(0, rows):
            for i in loop(0, width, LANES):
                copy_first(target + (row * width + i), LANES, source + (row * pitch + i), columns - i)


def _copy_strip(packing: Packing, packed: Pointer, x: Source, strips: Strips, strip: Strip) -> None:
    """Copy the input under the strip, with its padding. One more 0 follows, for an odd value to be paired with."""
    channel, pitch = strip.group * strips.group_step, strips.pitch
    channels, before = smaller(x.c - channel, strips.group_step), smaller(larger(strips.left, 0), strips.width)
    inside = larger(smaller(x.w + strips.left, strips.width) - before, 0)
    for plane in loop(0, strips.planes):
        for row in loop(0, (strip.rows - 1) * strips.stride + strips.span):
            target = packed + (plane * strips.size + row * strips.width * pitch)
            source_row = strip.first_row * strips.stride - strips.top + row
            copied = choose((source_row >= 0) & (source_row < x.h), inside, 0)
            source = _pixel(packing, x, strip.image * strips.planes + plane, source_row, before - strips.left, channel)
            _clear(target, before * pitch)
            _copy_rows(target + before * pitch, pitch, source, x.pitch, copied, channels)
            _clear(target + (before + copied) * pitch, (strips.width - before - copied) * pitch + 1)


def _pair_channels(packed: Pointer, scales: Pointer, source: Pointer, pitch: Any, strips: Strips, rows: Any) -> None:
    """Pair each pixel's channels. Pixels share one scale, unless each is the whole window of one output."""
    pixels, channels, factors = _packed_pixels(strips, rows), strips.group_step, on_stack(FLOAT, LANES)

    def group_at(first: Any) -> list[Pointer]:
        return [source + smaller(first + index, pixels - 1) * pitch for index in range(ROW_GROUP)]

    for first in loop(0, pixels, ROW_GROUP):
        store(scales + first, pairs.row_lengths(group_at(first), channels))
    with when((pixels > rows * strips.w) | (strips.taps > 1)):
        longest, total = Variable(scales[0]), Variable(scales[0] * 0.0)
        for index in loop(0, pixels):
            longest.value, total.value = larger(scales[index], longest.value), total.value + scales[index] * 0.0
        for index in loop(0, pixels, LANES):  # The total is NaN if any length is not finite.
            store(scales + index, sqrt(splat(strips.taps)) * (longest.value + total.value))
    for first in loop(0, pixels, ROW_GROUP):
        lengths = load(scales + first)
        store(factors, pairs.LENGTH / lengths)
        store_first(scales + first, ROW_GROUP, lengths * (1 / pairs.LENGTH))
        pairs.pair_rows(packed + first * strips.pitch, strips.pitch, group_at(first), factors, channels)


@routine
def pack_windows(packing: Packing, packed: Floats, scales: Floats, x: Source, strips: Strips, strip: Strip) -> None:
    """Pack a strip for sums over its windows."""
    source, pitch = _pixel(packing, x, strip.image, strip.first_row, 0, strip.group * strips.group_step), x.pitch
    if packing.operands is Operands.BFLOAT16:
        _copy_strip(packing, packed.to(SHORT), x, strips, strip)
    elif not packing.is_flat or packing.operands is Operands.FLOAT32:
        _copy_strip(packing, packed, x, strips, strip)
        source, pitch = packed, strips.pitch
    if packing.operands is Operands.INT16:
        _pair_channels(packed, scales, source, pitch, strips, strip.rows)


def _pair_bfloat16(
    target: Pointer, width: Any, source: Pointer, pitch: Any, columns: Any, rows: Any, half: Any
) -> None:
    """Pair the first `half` of the rows with the rest, into rows of `width`. May write a vector past the end."""
    for row in loop(0, half):
        low, high, high_columns = (
            source + row * pitch,
            source + (row + half) * pitch,
            choose(row + half < rows, columns, 0),
        )
        for i in loop(0, width, LANES):
            store(target + (row * width + i), load_bfloat16_pairs(low + i, columns - i, high + i, high_columns - i))


@routine
def pack_pixels(packing: Packing, packed: Floats, spare: Floats, x: Source, strips: Strips, strip: Strip) -> None:
    """Pack a strip for sums over its pixels. The input under the upper half of its rows is paired with the lower.

    An odd number of rows gets one more for that. With INT16, `spare` receives a scale for each tap and channel.
    """
    half, channels = (strip.rows + 1) // 2, strips.group_step
    even, distance = strip._replace(rows=2 * half), half * strips.stride * strips.width
    if packing.operands is Operands.FLOAT32:
        _copy_strip(packing, packed, x, strips, strip)
    elif packing.operands is Operands.INT16:
        _copy_strip(packing, packed, x, strips, even)
        pixels = _packed_pixels(strips, 2 * half)
        words = pairs.pair_columns(packed, strips.pitch, packed, strips.pitch, channels, pixels, distance)
        _copy_rows(spare, channels, packed + words * strips.pitch, channels * 0, strips.taps, channels)
    elif packing.is_flat:
        source = _pixel(packing, x, strip.image, strip.first_row, 0, strip.group * channels)
        _pair_bfloat16(packed, strips.pitch, source, x.pitch, channels, strip.rows, half)
    else:
        _copy_strip(packing, spare.to(SHORT), x, strips, even)
        for plane in loop(0, strips.planes):
            low = spare.to(SHORT) + plane * strips.size
            for i in loop(0, _packed_pixels(strips, half) * strips.pitch, LANES):
                words = load_bfloat16_pairs(low + i, LANES, low + (i + distance * strips.pitch), LANES)
                store(packed + (plane * strips.size + i), words)


@routine
def pack_panel(
    packing: Packing, panel: Floats, width: int, data: Bytes, pitch: int, columns: int, rows: int, half: int
) -> None:
    """Pack rows of a tensor as the microkernel's right operand. The first `half` are paired with the rest."""
    source = data.to(ELEMENTS[packing.source])
    if packing.operands is Operands.BFLOAT16:
        _pair_bfloat16(panel, width, source, pitch, columns, rows, half)
        return
    _copy_rows(panel, width, source, pitch, rows, columns)
    if packing.operands is Operands.INT16:
        pairs.pair_columns(panel, width, panel, width, width, rows, half)
