"""The step of Muon, which `backends/muon.py` defines. A job updates one block of filters.

Every matrix here is laid out as the microkernel's right operand, [panel][ROWS][NR]. A taller one is a row of these.
"""

import math
from typing import NamedTuple

from darknetpy.backends.cpu.kernels.gemm import matmul
from darknetpy.backends.cpu.kernels.solvers import ParamSpan, Rule, regularized
from darknetpy.backends.cpu.kernels.tensor_view import clear_floats
from darknetpy.backends.cpu.microkernel import Microkernel
from darknetpy.backends.muon import BLOCK, ITERATIONS, MIN_NORM, A, B, C
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Floats, Ints, Longs
from darknetpy.jit.simd import load, load_first, prefetch, splat, store, store_first, sum_lanes
from darknetpy.jit.target import LANES

ROWS = BLOCK
MATRIX = ROWS * BLOCK  # floats
SMALL_MATRICES = 4


class Blocks(NamedTuple):
    places: Longs  # five for each block: its weights' start, their depth and panel width, its first filter, its filters
    multipliers: Floats  # two for each: of the learning rate, and of the decay


class Tables(NamedTuple):
    rows: Ints  # the offset of each row of a matrix
    columns: Ints


@inline
def _product(ukernel: Microkernel, t: Tables, c: Floats, a: Floats, b: Floats, rows: int, size: int) -> None:
    """Set c = a b, where b is square."""
    for first in range(0, size, ukernel.nr):
        panel = first * ROWS
        matmul(ukernel, (c + panel, t.rows, 1), (a, t.rows, t.columns), b + panel, (rows, size, ukernel.nr), 0, (b, 0))


@inline
def _combine(target: Floats, a: float, x: Floats, b: float, y: Floats, floats: int) -> None:
    for i in range(0, floats, LANES):
        store(target + i, load(x + i) * a + load(y + i) * b)


@inline
def _add_to_diagonal(target: Floats, t: Tables, size: int, value: float) -> None:
    for i in range(size):
        target[t.rows[i] + t.columns[i]] += value


@inline
def _orthogonalizer(ukernel: Microkernel, t: Tables, gram: Floats, size: int, floats: int, factor: float) -> Floats:
    """Return Q times `factor`. It is one of the SMALL_MATRICES, of which `gram` is the first."""
    z, q, spare, squares = gram + MATRIX, gram + 2 * MATRIX, gram + 3 * MATRIX, splat(0.0)
    for i in range(0, floats, LANES):
        squares = squares + load(gram + i) * load(gram + i)
    norm = math.sqrt(sum_lanes(squares)) + MIN_NORM
    _combine(gram, 1 / norm, gram, 0.0, gram, floats)
    for iteration in range(ITERATIONS):
        _product(ukernel, t, z, gram, gram, size, size)
        _combine(z, B, gram, C, z, floats)
        _add_to_diagonal(z, t, size, A)
        if iteration:
            _product(ukernel, t, spare, q, z, size, size)
            q, spare = spare, q
        else:
            _combine(q, factor / math.sqrt(norm), z, 0.0, z, floats)
        if iteration < ITERATIONS - 1:
            _product(ukernel, t, spare, z, gram, size, size)
            _product(ukernel, t, gram, spare, z, size, size)
    return q


@kernel
def muon_update(
    job: int, scratch: Floats, ukernel: Microkernel, t: Tables, arenas: ParamSpan, blocks: Blocks, rule: Rule
) -> None:
    place, nr = blocks.places + 5 * job, ukernel.nr
    start, depth, width, first, size = place[0], place[1], place[2], place[3], place[4]
    columns, decay = ceil_div(size, nr) * nr, blocks.multipliers[2 * job + 1]
    gram, directions = scratch, scratch + SMALL_MATRICES * MATRIX
    clear_floats(scratch, SMALL_MATRICES * MATRIX)
    for top in range(0, depth, ROWS):
        u, rows = directions + top * BLOCK, min(ROWS, depth - top)
        for f in range(0, columns, LANES):
            at = start + ((first + f) // width * depth + top) * width + (first + f) % width
            for k in range(rows):
                i, rest = at + k * width, size - f
                g = load_first(arenas.gradients + i, rest) * rule.scale
                if rule.decay:
                    g = g + regularized(rule, load_first(arenas.values + i, rest)) * (rule.decay * decay)
                m = load_first(arenas.momentum + i, rest) * rule.mu + g
                store_first(arenas.momentum + i, rest, m)
                store_first(arenas.gradients + i, rest, 0.0)
                store(u + t.columns[f] + k * nr, m * rule.mu + g)
                prefetch(arenas.gradients + i + ROWS * width)
                prefetch(arenas.momentum + i + ROWS * width)
                prefetch(arenas.values + i)
        for panel in range(0, columns * ROWS, nr * ROWS):
            matmul(ukernel, (gram + panel, t.rows, 1), (u, t.columns, t.rows), u + panel, (size, rows, nr), 1, (u, 0))
    q = _orthogonalizer(ukernel, t, gram, size, columns * ROWS, rule.lr * blocks.multipliers[2 * job])
    for top in range(0, depth, ROWS):
        step, rows = gram, min(ROWS, depth - top)
        _product(ukernel, t, step, directions + top * BLOCK, q, rows, size)
        for f in range(0, size, LANES):
            values = arenas.values + start + ((first + f) // width * depth + top) * width + (first + f) % width
            for k in range(rows):
                target = values + k * width
                store_first(target, size - f, load(target) - load(step + t.columns[f] + k * nr))
