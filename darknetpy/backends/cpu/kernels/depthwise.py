"""The commonest depthwise layer, 3x3 with padding 1, as a window that slides along a row without leaving the registers.

With only nine products for each output, the strips and tables of `direct` would cost as much as the arithmetic.
"""

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel
from darknetpy.jit.kernel import Floats, inline, kernel
from darknetpy.jit.simd import Vec, load, load_first, maximum, splat, store_first
from darknetpy.jit.target import LANES

Column = tuple[Vec, Vec, Vec]


@inline
def _weights(taps: Floats, scale: Vec, top: int, bottom: int) -> Column:
    return load(taps) * (scale * top), load(taps + 3 * LANES) * scale, load(taps + 6 * LANES) * (scale * bottom)


@inline
def _inputs(centre: Floats, up: int, down: int, count: int) -> Column:
    return load_first(centre + up, count), load_first(centre, count), load_first(centre + down, count)


@inline
def _add(total: Vec, w: Column, x: Column) -> Vec:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2]


@kernel
def slide_window(
    job: int,
    scratch: Floats,
    x: TensorView,
    weights: Floats,
    stride: int,
    response: ScaleBiasActivation,
    y: TensorView,
    rows: int,
) -> None:
    """A job is `rows` rows of the output. The stride is 1 or 2, and the activation a rectifier."""
    slope, halving = splat(response.slope), stride == 2
    for c in range(0, x.c, LANES):
        count, taps, scale, shift = x.c - c, weights + 9 * c, load(response.scale + c), load(response.shift + c)
        for line in range(job * rows, min((job + 1) * rows, y.n * y.h)):
            row = line % y.h * stride
            # A row outside the image is read from the middle one, and weighed by 0.
            top, bottom = int(row > 0), int(row + 1 < x.h)
            up, down = -x.w * x.pitch * top, x.w * x.pitch * bottom
            left, middle = _weights(taps, scale, top, bottom), _weights(taps + LANES, scale, top, bottom)
            right = _weights(taps + 2 * LANES, scale, top, bottom)
            source, target = pixel(x, line // y.h, row, 0) + c, pixel(y, 0, line, 0) + c
            column, begun = _inputs(source, up, down, count), shift
            for _ in range(y.w - 1):
                total = _add(begun, middle, column)
                if halving:
                    source = source + x.pitch
                    column = _inputs(source, up, down, count)
                    total = _add(total, right, column)
                begun, source = _add(shift, left, column), source + x.pitch
                column = _inputs(source, up, down, count)
                if not halving:
                    total = _add(total, right, column)
                store_first(target, count, maximum(total, total * slope))
                target = target + y.pitch
            total = _add(begun, middle, column)
            if (y.w - 1) * stride + 1 < x.w:
                total = _add(total, right, _inputs(source + x.pitch, up, down, count))
            store_first(target, count, maximum(total, total * slope))
