"""The routines that transform tiles, filters and results for Winograd's algorithm, a vector of channels at a time.

A transformed tile has one value in each plane, and the planes lie `plane` floats apart.
"""

from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from darknetpy.backends.cpu.kernels import halves, pairs
from darknetpy.backends.cpu.kernels import winograd_algorithms as algorithms
from darknetpy.backends.cpu.kernels.epilogue import Coefficients, Stages, finished, loaded
from darknetpy.backends.cpu.kernels.normalization import COUNT, MOMENT_ROWS, ORIGIN, SQUARES, TOTAL
from darknetpy.backends.cpu.kernels.winograd_algorithms import (
    BY_STRIDE,
    FILTER_ROWS,
    TILE,
    Phase,
    on_both_axes,
)
from darknetpy.backends.memory import SLACK, round_up
from darknetpy.jit.emit import FLOAT, INT, LONG, POINTER
from darknetpy.jit.kinds import ELEMENTS, Bytes, Floats, Ints, Kind, Longs
from darknetpy.jit.routine import routine
from darknetpy.jit.simd import Vec, load, load_first, maximum, round_to_pair, splat, sqrt, store
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, Value, Variable, builder, choose, converted, larger, loop, on_stack, when

MAX_PAIRED_BLOCK = 128  # channels that share a scale
OUTSIDE = 1 << 61  # in a `Tiled` table
FILTER_PLANES = FILTER_ROWS**2
_STAGING_PITCH = MAX_PAIRED_BLOCK + LANES
_ROW_GROUP = min(LANES, 12)  # planes that are quantized together
_FILTER_LENGTH = 65000  # Its product with `pairs.LENGTH` fits 32 bits, with room for the rounding errors.
_SHORTEST_FILTER = 1e-15  # The squares of a shorter one would underflow, so it has fewer bits.


class Tiled(NamedTuple):
    """A tensor as a grid of tiles. A pixel's offset in bytes is the sum of its entries in the two tables.

    Each table has a tile's rows, or its columns, and then the next tile's. An offset of `size` or more is padding.
    """

    data: Bytes
    size: int
    rows: Longs
    columns: Longs
    is_large: bool
    across: int
    order: Ints  # the place in the grid of each tile that is processed


class Span(NamedTuple):
    """A range of tiles, and a range of their channels."""

    first: int
    tiles: int
    channel: int
    channels: int


class _Pixels:
    """The addresses of one tile's pixels, from some channel on. Padding has the address `outside`."""

    def __init__(self, x: Tiled, kind: Kind, tile: Any, side: int, channel: Any, outside: Pointer) -> None:
        b, self._element, self._pitch = builder(), ELEMENTS[kind], round_up(side, 4)
        longs = ir.VectorType(LONG, self._pitch)

        def spread(value: Any) -> Any:
            first = b.insert_element(longs(None), value, INT(0))
            return b.shuffle_vector(first, first, ir.VectorType(INT, self._pitch)(None))

        tile = x.order[tile]
        start, self._outside = b.ptrtoint((x.data.to(self._element) + channel).ir, LONG), b.ptrtoint(outside.ir, LONG)
        columns = b.load((x.columns + tile % x.across * side).ir, align=8, typ=longs)
        self._table, rows = on_stack(LONG, side * self._pitch), x.rows + tile // x.across * side
        for i in range(side):
            offsets = b.add(spread(rows[i].ir), columns)
            is_inside = b.icmp_unsigned("<", offsets, spread(converted(x.size, LONG)))
            addresses = b.select(is_inside, b.add(spread(start), offsets), spread(self._outside))
            b.store(addresses, (self._table + i * self._pitch).ir, align=8)

    def reader(self, c: Any) -> Any:
        """Return a function from a row and a column to a pointer at channel c. Call this inside the loop over c."""
        table = self._table.pinned(each_time=True)  # or the optimizer would move all addresses out of the loop
        return lambda i, j: Pointer(builder().inttoptr(table[i * self._pitch + j].ir, POINTER), self._element) + c

    def is_inside(self, i: int, j: int) -> Value:
        return Value(builder().icmp_unsigned("!=", self._table[i * self._pitch + j].ir, self._outside))


class Inputs(NamedTuple):
    source: Kind
    stride: int
    is_gradient: bool = False  # whether the tensor is the gradient at the output
    paired: bool = False  # whether adjacent channels are paired as 16-bit integers


def _phases(inputs: Inputs) -> tuple[Phase, ...]:
    return (Phase(range(TILE), algorithms.output_gradient),) if inputs.is_gradient else BY_STRIDE[inputs.stride].phases


def _transformed_rows(inputs: Inputs, pixel: Any) -> Iterator[tuple[int, Any]]:
    """Yield runs of one tile's transformed values, each with its first plane."""
    phases, points = _phases(inputs), BY_STRIDE[inputs.stride].points
    placed = list(zip(phases, accumulate((len(phase.pixels) for phase in phases), initial=0), strict=False))
    for (down, top), (across, left) in product(placed, placed):
        rows = on_both_axes(down.transform, across.transform, down.pixels, across.pixels, lambda *at: load(pixel(*at)))
        yield from (((top + i) * points + left, row) for i, row in enumerate(rows))


def scales_pitch(planes: int) -> int:
    return round_up(planes, _ROW_GROUP) + LANES - _ROW_GROUP


@routine
def transform_inputs(
    inputs: Inputs, target: Floats, plane: int, pitch: int, scales: Floats, x: Tiled, zeros: Floats, span: Span
) -> None:
    """Write each tile's channels to a row of each plane. Paired ones get a scale for each, as [tile][plane]."""
    planes, side = BY_STRIDE[inputs.stride].planes, sum(len(phase.pixels) for phase in _phases(inputs))
    staging, factors = on_stack(FLOAT, planes * _STAGING_PITCH * inputs.paired), on_stack(FLOAT, scales_pitch(planes))
    for t in loop(0, span.tiles):
        pixels = _Pixels(x, inputs.source, span.first + t, side, span.channel, zeros)
        for c in loop(0, span.channels, LANES):
            for first, values in _transformed_rows(inputs, pixels.reader(c)):
                out = (
                    staging + c + first * _STAGING_PITCH if inputs.paired else target + (t * pitch + c) + first * plane
                )
                for value in values:
                    store(out, value)
                    out = out + _STAGING_PITCH if inputs.paired else (out + plane).pinned()
        if inputs.paired:
            rows = [staging + index * _STAGING_PITCH for index in range(planes)]
            for first in range(0, planes, _ROW_GROUP):
                lengths = pairs.row_lengths(rows[first : first + _ROW_GROUP], span.channels)
                store(factors + first, pairs.LENGTH / lengths)
                store(scales + (t * scales_pitch(planes) + first), lengths * (1 / pairs.LENGTH))
            pairs.pair_rows(target + t * pitch, plane, rows, factors, span.channels)


class FilterFormat(NamedTuple):
    stride: int
    paired: bool
    halved: bool  # whether the weights are read as bfloat16 (`halves.py`)
    plane: int  # As a constant, it saves computing an address for each value.


def _on_taps(transform: Any, taps: list[Any]) -> Iterator[Any]:
    for row in on_both_axes(transform, transform, range(3), range(3), lambda i, j: taps[3 * i + j]):
        yield from row


class Steps(NamedTuple):
    stride: int
    halved: bool


@routine
def filter_block_steps(variant: Steps, steps: Floats, weights: Floats, tap: int, width: int, channels: int) -> None:
    """Find the step to which each filter is rounded, so that no plane of its transform can overflow.

    The bounds follow from the triangle inequality. Measuring the planes would cost as much as the transform.
    """
    by_axis = np.abs(BY_STRIDE[variant.stride].filter(*np.eye(3))).max(axis=0)
    growth = np.outer(by_axis, by_axis).ravel().tolist()
    for j in loop(0, width, LANES):
        squares, peaks = ([Variable(splat(_SHORTEST_FILTER**2)) for _ in growth] for _ in range(2))
        for k in loop(0, channels, 2):
            for index, (total, peak) in enumerate(zip(squares, peaks, strict=True)):
                low, high = (load(weights + ((k + half) * width + j) + index * tap) for half in (0, 1))
                both = low * low + high * high
                total.value, peak.value = total.value + both, maximum(both, peak.value)
        longest, highest = (
            sum(sqrt(each.value) * factor for each, factor in zip(by_tap, growth, strict=True))
            for by_tap in (squares, peaks)
        )
        step = maximum(highest * (1 / pairs.LENGTH), longest * (1 / _FILTER_LENGTH))
        store(steps + j, step * halves.ROUNDING_GROWTH if variant.halved else step)


@routine
def transform_filter_block(
    format: FilterFormat, target: Floats, steps: Floats, weights: Floats, tap: int, width: int, channels: int
) -> None:
    """Transform `channels` rows of a panel, whose taps lie `tap` floats apart, into FILTER_PLANES panels.

    Paired filters are rounded first. Their transform is then exact, and each instruction does twice as much.
    """
    algorithm, factors = BY_STRIDE[format.stride], on_stack(FLOAT, SLACK)
    constants = [down * across for down in algorithm.factors for across in algorithm.factors]
    for j in loop(0, width, LANES) if format.paired else ():
        step, out = load(steps + j), target + (channels // 2 * width + j)
        store(factors + j, 1.0 / step)
        for index, constant in enumerate(constants):
            store(out + index * format.plane, step * constant)
    rows_per_word = 2 if format.paired and not format.halved else 1
    for k in loop(0, channels // (1 + format.paired)):
        for j in loop(0, width, LANES):
            out, start = (target + (k * width + j)).pinned(), weights + (rows_per_word * k * width + j)
            taps = [load(start + index * tap) for index in range(9)]
            if format.paired:
                both = [
                    halves.unpaired(x) if format.halved else (x, load(start + width + index * tap))
                    for index, x in enumerate(taps)
                ]
                factor = load(factors + j)
                taps = [pairs.Words(round_to_pair(x * factor, y * factor)) for x, y in both]
            for index, value in enumerate(_on_taps(algorithm.filter, taps)):
                store(out + index * format.plane, value.vector if format.paired else value * constants[index])


def _restored(transform: Any, points: int, source: Pointer, plane: Any) -> Iterator[Any]:
    at = source

    def value(i: int, j: int) -> Vec:
        nonlocal at
        at = (source + j * plane if i == 0 else at + points * plane).pinned()
        return load(at)

    return on_both_axes(transform, transform, range(points), range(points), value)


class Outputs(NamedTuple):
    stride: int
    stages: Stages
    pooled: bool
    has_moments: bool


class Results(NamedTuple):
    y: Tiled
    residual: Tiled
    coefficients: Coefficients


def _add_moments(moments: Pointer, pitch: Any, values: list[Vec], weights: Pointer) -> None:
    """Add a tile, in which padding has the weight 0. The origin is the mean of the first tile that has pixels."""
    count = weights[len(values)]
    with when(moments[COUNT * pitch] <= 0.0, likely=False):
        total = sum(value * weights[index] for index, value in enumerate(values))
        store(moments + ORIGIN * pitch, total / larger(count, 1.0))
    origin = load(moments + ORIGIN * pitch)
    offsets = [(value - origin) * weights[index] for index, value in enumerate(values)]
    rows = [offsets[start : start + TILE] for start in range(0, len(offsets), TILE)]
    total = sum(sum(rest, first) for first, *rest in rows)
    squares = sum(sum((x * x for x in rest), first * first) for first, *rest in rows)
    for row, term in ((TOTAL, total), (SQUARES, squares), (COUNT, count)):
        store(moments + row * pitch, load(moments + row * pitch) + term)


@routine
def restore_outputs(
    outputs: Outputs,
    m: Floats,
    plane: int,
    pitch: int,
    to: Results,
    zeros: Floats,
    span: Span,
    moments: Floats,
    moments_pitch: int,
) -> None:
    """Apply the inverse transform and the epilogue. Pixels beyond the image go to a buffer that is never read."""
    algorithm, stages, side = BY_STRIDE[outputs.stride], outputs.stages, TILE // 2 if outputs.pooled else TILE
    sink, weights, cells = on_stack(FLOAT, SLACK), on_stack(FLOAT, TILE**2 + 1), list(product(range(side), repeat=2))
    for c in loop(0, span.channels, LANES) if outputs.has_moments else ():
        for row in range(MOMENT_ROWS):
            store(moments + (row * moments_pitch + c), 0.0)
    for t in loop(0, span.tiles):
        pixels = _Pixels(to.y, stages.output, span.first + t, side, span.channel, sink)
        if stages.residual:
            residuals = _Pixels(to.residual, stages.residual, span.first + t, side, span.channel, zeros)
        if outputs.has_moments:
            flags = [choose(pixels.is_inside(*cell), 1, 0) for cell in cells]
            for index, flag in enumerate([*flags, sum(flags)]):
                weights[index] = flag
        for c in loop(0, span.channels, LANES):
            target, residual = pixels.reader(c), residuals.reader(c) if stages.residual else None
            coefficients, values = loaded(stages, to.coefficients, span.channel + c), list[Vec]()
            for i, row in enumerate(_restored(algorithm.output, algorithm.points, m + (t * pitch + c), plane)):
                for j, total in enumerate(row):
                    term = load(residual(i, j)) if residual else None
                    values.append(finished(stages, coefficients, total, term))
                    if not outputs.pooled:
                        store(target(i, j), values[-1])
                    elif i % 2 and j % 2:
                        above, below = maximum(*values[-TILE - 2 : -TILE]), maximum(*values[-2:])
                        store(target(i // 2, j // 2), maximum(above, below))
            if outputs.has_moments:
                _add_moments(moments + c, moments_pitch, values, weights)


class Block(NamedTuple):
    channels: int
    filters: int
    width: int  # of the panel, with its padding


@routine
def restore_filter_block(
    variant: tuple[()], target: Floats, tap: int, u: Floats, plane: int, sizes: Block, accumulate: int
) -> None:
    """Turn a block's sums into its part of a panel's gradient, whose taps lie `tap` floats apart."""
    width = sizes.width
    for channel in loop(0, sizes.channels):
        for j in loop(0, width, LANES):
            out = target + (channel * width + j)
            for row in _restored(algorithms.filter_gradient, FILTER_ROWS, u + (channel * width + j), plane):
                for value in row:
                    store(out, choose(j < sizes.filters, value, 0.0) + load_first(out, accumulate * LANES))
                    out = out + tap
