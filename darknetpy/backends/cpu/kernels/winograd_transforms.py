"""Winograd's F(4x4, 3x3) transforms, on one vector of channels. They give 16 outputs for 36 multiplies, not 144.

    y = At ((G w Gt) * (Bt x B)) A           dw = Gt (sum over tiles of (A dy At) * (Bt x B)) G

A transformed tile has its 36 values in planes that lie `plane` floats apart. Pixels are given as tables of addresses,
so that those outside the image can point at zeros or at a buffer that is never read.
"""

from darknetpy.jit.kernel import Floats, Longs, inline
from darknetpy.jit.pointers import floats_at, pinned
from darknetpy.jit.simd import Vec, Vecs, load, store


@inline
def _bt(d0: Vec, d1: Vec, d2: Vec, d3: Vec, d4: Vec, d5: Vec) -> Vecs:
    p, q, r, s = d4 - 4.0 * d2, d3 - 4.0 * d1, d4 - d2, d3 - d1
    return 4.0 * (d0 - d2) + r, p + q, p - q, r + 2.0 * s, r - 2.0 * s, (d5 - d3) - 4.0 * s


@inline
def _g(w0: Vec, w1: Vec, w2: Vec) -> Vecs:
    p, q = (w0 + w2) * (-1 / 6), w0 * (1 / 24) + w2 * (1 / 6)
    return w0 * (1 / 4), p - w1 * (1 / 6), p + w1 * (1 / 6), q + w1 * (1 / 12), q - w1 * (1 / 12), w2


@inline
def _gt(u0: Vec, u1: Vec, u2: Vec, u3: Vec, u4: Vec, u5: Vec) -> Vecs:
    p, q = (u1 + u2) * (-1 / 6), u3 + u4
    return u0 * (1 / 4) + p + q * (1 / 24), (u2 - u1) * (1 / 6) + (u3 - u4) * (1 / 12), p + q * (1 / 6) + u5


@inline
def _at(m0: Vec, m1: Vec, m2: Vec, m3: Vec, m4: Vec, m5: Vec) -> Vecs:
    p, q, r, s = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + p + r, q + 2.0 * s, p + 4.0 * r, q + 8.0 * s + m5


@inline
def _a(y0: Vec, y1: Vec, y2: Vec, y3: Vec) -> Vecs:
    p, q, r, s = y0 + y2, y1 + y3, y0 + 4.0 * y2, y1 + 4.0 * y3
    return y0, p + q, p - q, r + 2.0 * s, r - 2.0 * s, y3


@inline
def _load3(p: Floats, step: int) -> Vecs:
    return load(p), load(p + step), load(p + 2 * step)


@inline
def _load6(p: Floats, step: int) -> Vecs:
    p = pinned(p)
    return _load3(p, step) + _load3(pinned(p + 3 * step), step)


@inline
def _gather2(pixels: Longs, step: int, channel: int) -> Vecs:
    return load(floats_at(pixels[0]) + channel), load(floats_at(pixels[step]) + channel)


@inline
def _store3(p: Floats, step: int, v: Vecs) -> Floats:
    store(p, v[0])
    store(p + step, v[1])
    store(p + 2 * step, v[2])
    return pinned(p + 3 * step)


@inline
def _store6(p: Floats, step: int, v: Vecs) -> Floats:
    """Store a row of a tile in six planes, and return the next plane."""
    return _store3(_store3(p, step, v[:3]), step, v[3:])


@inline
def _input_column(pixels: Longs, channel: int) -> Vecs:
    return _bt(*(_gather2(pixels, 6, channel) + _gather2(pixels + 12, 6, channel) + _gather2(pixels + 24, 6, channel)))


@inline
def transform_input(target: Floats, plane: int, pixels: Longs, channel: int) -> None:
    a, b, c = _input_column(pixels, channel), _input_column(pixels + 1, channel), _input_column(pixels + 2, channel)
    d, e, f = _input_column(pixels + 3, channel), _input_column(pixels + 4, channel), _input_column(pixels + 5, channel)
    target = _store6(pinned(target), plane, _bt(a[0], b[0], c[0], d[0], e[0], f[0]))
    target = _store6(target, plane, _bt(a[1], b[1], c[1], d[1], e[1], f[1]))
    target = _store6(target, plane, _bt(a[2], b[2], c[2], d[2], e[2], f[2]))
    target = _store6(target, plane, _bt(a[3], b[3], c[3], d[3], e[3], f[3]))
    target = _store6(target, plane, _bt(a[4], b[4], c[4], d[4], e[4], f[4]))
    _store6(target, plane, _bt(a[5], b[5], c[5], d[5], e[5], f[5]))


@inline
def _gradient_column(pixels: Longs, channel: int) -> Vecs:
    return _a(*(_gather2(pixels, 4, channel) + _gather2(pixels + 8, 4, channel)))


@inline
def transform_output_gradient(target: Floats, plane: int, pixels: Longs, channel: int) -> None:
    a, b = _gradient_column(pixels, channel), _gradient_column(pixels + 1, channel)
    c, d = _gradient_column(pixels + 2, channel), _gradient_column(pixels + 3, channel)
    target = _store6(pinned(target), plane, _a(a[0], b[0], c[0], d[0]))
    target = _store6(target, plane, _a(a[1], b[1], c[1], d[1]))
    target = _store6(target, plane, _a(a[2], b[2], c[2], d[2]))
    target = _store6(target, plane, _a(a[3], b[3], c[3], d[3]))
    target = _store6(target, plane, _a(a[4], b[4], c[4], d[4]))
    _store6(target, plane, _a(a[5], b[5], c[5], d[5]))


@inline
def transform_filter(target: Floats, plane: int, w: Floats, tap: int) -> None:
    a, b, c = _g(*_load3(w, 3 * tap)), _g(*_load3(w + tap, 3 * tap)), _g(*_load3(w + 2 * tap, 3 * tap))
    target = _store6(pinned(target), plane, _g(a[0], b[0], c[0]))
    target = _store6(target, plane, _g(a[1], b[1], c[1]))
    target = _store6(target, plane, _g(a[2], b[2], c[2]))
    target = _store6(target, plane, _g(a[3], b[3], c[3]))
    target = _store6(target, plane, _g(a[4], b[4], c[4]))
    _store6(target, plane, _g(a[5], b[5], c[5]))


@inline
def restore_output(m: Floats, plane: int) -> tuple[Vecs, ...]:
    """Apply the inverse transform, and return the four rows of a tile's outputs."""
    step = 6 * plane
    a, b, c = _at(*_load6(m, step)), _at(*_load6(m + plane, step)), _at(*_load6(m + 2 * plane, step))
    d, e, f = _at(*_load6(m + 3 * plane, step)), _at(*_load6(m + 4 * plane, step)), _at(*_load6(m + 5 * plane, step))
    return (
        _at(a[0], b[0], c[0], d[0], e[0], f[0]),
        _at(a[1], b[1], c[1], d[1], e[1], f[1]),
        _at(a[2], b[2], c[2], d[2], e[2], f[2]),
        _at(a[3], b[3], c[3], d[3], e[3], f[3]),
    )


@inline
def restore_filter(u: Floats, plane: int) -> Vecs:
    """Apply the inverse transform, and return a filter's gradient, tap by tap."""
    step = 6 * plane
    a, b, c = _gt(*_load6(u, step)), _gt(*_load6(u + plane, step)), _gt(*_load6(u + 2 * plane, step))
    d, e, f = _gt(*_load6(u + 3 * plane, step)), _gt(*_load6(u + 4 * plane, step)), _gt(*_load6(u + 5 * plane, step))
    upper, middle = _gt(a[0], b[0], c[0], d[0], e[0], f[0]), _gt(a[1], b[1], c[1], d[1], e[1], f[1])
    return upper + middle + _gt(a[2], b[2], c[2], d[2], e[2], f[2])
