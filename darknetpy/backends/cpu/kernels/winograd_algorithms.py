"""Winograd's minimal filtering along one axis, for 4 outputs of a filter with 3 taps. Applied to both, it gives

    y = At ((G w Gt) * (Bt x B)) A           dw = Gt (sum over tiles of (A dy At) * (Bt x B)) G

in Lavin and Gray's notation. With stride 1 this is F(4, 3), which takes 6 multiplies in place of 12. Stride 2 splits
into two phases of stride 1: the even pixels under the outer taps are F(4, 2), which takes 5, and the odd pixels under
the middle tap take 4. The functions work on any numbers or vectors.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Transform = Callable[..., Sequence[Any]]
TILE = 4  # outputs along each axis


class Phase(NamedTuple):
    pixels: range
    transform: Transform  # Bt, which gives as many points as it takes pixels


class Algorithm(NamedTuple):
    phases: tuple[Phase, ...]
    filter: Transform  # G, but for a factor in each row
    factors: tuple[float, ...]
    filter_rows: tuple[int, ...]  # the row of G that each point is multiplied by
    output: Transform  # At

    @property
    def points(self) -> int:
        return len(self.filter_rows)

    @property
    def planes(self) -> int:
        return self.points**2


def _input_of_three(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Sequence[Any]:
    p, q, r, s = d4 - 4.0 * d2, d3 - 4.0 * d1, d4 - d2, d3 - d1
    return 4.0 * (d0 - d2) + r, p + q, p - q, r + 2.0 * s, r - 2.0 * s, (d5 - d3) - 4.0 * s


def _filter_of_three(w0: Any, w1: Any, w2: Any) -> Sequence[Any]:
    p, q = w0 + w2, w0 + 4.0 * w2
    return w0, p + w1, p - w1, q + 2.0 * w1, q - 2.0 * w1, w2


def _output_of_three(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> Sequence[Any]:
    p, q, r, s = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + p + r, q + 2.0 * s, p + 4.0 * r, q + 8.0 * s + m5


def _input_of_two(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any) -> Sequence[Any]:
    s, t = d3 - d1, d3 - d2
    return 2.0 * (d0 - d2) + s, t - 2.0 * d1, t + 2.0 * (d1 - d2), s, (d4 - d2) - 2.0 * s


def _strided_filter(w0: Any, w1: Any, w2: Any) -> Sequence[Any]:
    return w0, w0 + w2, w0 - w2, w0 + 2.0 * w2, w2, w1


def _strided_output(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, *odd: Any) -> Sequence[Any]:
    p, q = m1 + m2, m1 - m2
    return (m0 + m3) + (p + odd[0]), q + odd[1] + 2.0 * m3, p + odd[2] + 4.0 * m3, (q + m4) + (odd[3] + 8.0 * m3)


def output_gradient(y0: Any, y1: Any, y2: Any, y3: Any) -> Sequence[Any]:
    """A, for stride 1."""
    p, q, r, s = y0 + y2, y1 + y3, y0 + 4.0 * y2, y1 + 4.0 * y3
    return y0, p + q, p - q, r + 2.0 * s, r - 2.0 * s, y3


def filter_gradient(u0: Any, u1: Any, u2: Any, u3: Any, u4: Any, u5: Any) -> Sequence[Any]:
    """Gt, for stride 1."""
    p, q = (u1 + u2) * (-1 / 6), u3 + u4
    return u0 * (1 / 4) + p + q * (1 / 24), (u2 - u1) * (1 / 6) + (u3 - u4) * (1 / 12), p + q * (1 / 6) + u5


FILTER_ROWS = 6  # of G, with either stride
BY_STRIDE = {
    1: Algorithm(
        (Phase(range(6), _input_of_three),),
        _filter_of_three,
        (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1),
        (0, 1, 2, 3, 4, 5),
        _output_of_three,
    ),
    2: Algorithm(
        (Phase(range(0, 9, 2), _input_of_two), Phase(range(1, 9, 2), lambda *pixels: pixels)),
        _strided_filter,
        (1 / 2, -1 / 2, -1 / 6, 1 / 6, 1, 1),
        (0, 1, 2, 3, 4, 5, 5, 5, 5),
        _strided_output,
    ),
}


def on_both_axes(
    down: Transform, across: Transform, rows: Sequence[int], columns: Sequence[int], value: Callable[[int, int], Any]
) -> Iterator[Sequence[Any]]:
    """Transform the grid of `value(row, column)`. Each row of the result is computed as it is asked for."""
    for row in zip(*(down(*(value(i, j) for i in rows)) for j in columns), strict=True):
        yield across(*row)
