"""Splitting float32 weights, in place, into a bfloat16 that mixed precision multiplies and the 16 bits that remain.

A panel is halved with its rows in pairs. Its first half then holds a word of two bfloat16 values for each pair and
filter, which the microkernel reads, and its second half holds the remainders. Joining them gives the same bits back,
so inference needs no 16-bit copy of the weights.
"""

from typing import Any

from darknetpy.jit.emit import INT_VECTOR, VECTOR
from darknetpy.jit.kinds import Floats, Longs
from darknetpy.jit.routine import traced_kernel
from darknetpy.jit.simd import Vec, load, store
from darknetpy.jit.target import LANES
from darknetpy.jit.tracing import Pointer, Value, branches, builder, loop, when

SHAPE_FIELDS = 4  # where a parameter starts, its panels, a panel's pairs of rows, and a panel's width
ROUNDING_GROWTH = 1 + 2**-8  # the most that rounding to bfloat16 enlarges a value
_UPPER, _LOWER, _NAN = -1 << 16, (1 << 16) - 1, 0x7FC00000
# Adding these rounds the upper half. Ties go up in one row and down in the other, so that weights with few bits do not
# grow on average. Rounding them to even could not be undone from 16 more bits.
_ROUNDERS = 0x8000, 0x7FFF


def _bits(x: Vec) -> Any:
    return builder().bitcast(x.ir, INT_VECTOR)


def _vector(bits: Any) -> Vec:
    return Value(builder().bitcast(bits, VECTOR))


def _rounded(x: Vec, rounder: int) -> Any:
    """A NaN loses its payload, which rounding could carry into the sign."""
    b = builder()
    return b.add(b.select(b.fcmp_unordered("uno", x.ir, x.ir), INT_VECTOR(_NAN), _bits(x)), INT_VECTOR(rounder))


def _exchanged(x: Any, y: Any) -> tuple[Any, Any]:
    """Return the upper halves of two words as one word, and their lower halves as another, with x's first."""
    b = builder()
    upper = b.or_(b.lshr(x, INT_VECTOR(16)), b.and_(y, INT_VECTOR(_UPPER)))
    return upper, b.or_(b.and_(x, INT_VECTOR(_LOWER)), b.shl(y, INT_VECTOR(16)))


def unpaired(words: Vec) -> tuple[Vec, Vec]:
    """Return the two bfloat16 values of each word as float32."""
    b = builder()
    return _vector(b.shl(_bits(words), INT_VECTOR(16))), _vector(b.and_(_bits(words), INT_VECTOR(_UPPER)))


def _halve_pair(words: Pointer, even: Pointer, odd: Pointer) -> None:
    """What `words` held moves to `even`, so no spare memory is needed."""
    upper, lower = _exchanged(*(_rounded(load(row), each) for row, each in zip((even, odd), _ROUNDERS, strict=True)))
    store(odd, _vector(lower))
    store(even, load(words))
    store(words, _vector(upper))


def _join_pair(words: Pointer, even: Pointer, odd: Pointer) -> None:
    upper = load(words)
    store(words, load(even))
    rounded = _exchanged(_bits(load(odd)), _bits(upper))[::-1]
    for row, bits, rounder in zip((even, odd), rounded, _ROUNDERS, strict=True):
        store(row, _vector(builder().sub(bits, INT_VECTOR(rounder))))


@traced_kernel
def set_halved(job: int, values: Floats, shapes: Longs, is_halved: Longs, wanted: Longs) -> None:
    """Halve or join one parameter. The kernel itself records that, so Ctrl-C cannot make the record wrong."""
    start, panels, pairs, width = (shapes[job * SHAPE_FIELDS + field] for field in range(SHAPE_FIELDS))
    with when((wanted[job] > is_halved[job]) | (wanted[job] < is_halved[job])):
        for halving in branches(wanted[job] > 0):
            for panel in loop(0, panels):
                for step in loop(0, pairs):
                    pair = step if halving else pairs - 1 - step
                    for j in loop(0, width, LANES):
                        column = values + (start + 2 * panel * pairs * width + j)
                        rows = (column + row * width for row in (pair, 2 * pair, 2 * pair + 1))
                        (_halve_pair if halving else _join_pair)(*rows)
        is_halved[job] = wanted[job]
