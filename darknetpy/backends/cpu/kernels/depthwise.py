"""The commonest depthwise convolution, 3x3 with padding 1, as a sliding window that stays in registers.

An output needs only nine multiply-adds, so the input packing and offset tables of `direct` would double the cost.
"""

from darknetpy.backends.cpu.kernels.activations import ScaleBiasActivation, activate
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Fixed, Floats
from darknetpy.jit.simd import Vec, load, load_first, store_first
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
def depthwise_3x3(
    job: int,
    x: TensorView,
    weights: Floats,
    stride: Fixed,
    padding: int,
    post_op: ScaleBiasActivation,
    y: TensorView,
    rows: int,
) -> None:
    """Compute `rows` output rows per job. The stride must be 1 or 2. `padding` is that above x, 1 or 0."""
    strided = stride == 2
    for c in range(0, x.c, LANES):
        count, taps, scale, shift = x.c - c, weights + 9 * c, load(post_op.scale + c), load(post_op.shift + c)
        for line in range(job * rows, min((job + 1) * rows, y.n * y.h)):
            row = line % y.h * stride + 1 - padding
            # For a row outside the image, read the middle row with weights of 0.
            top, bottom = int(row > 0), int(row + 1 < x.h)
            up, down = -x.w * x.pitch * top, x.w * x.pitch * bottom
            left, middle = _weights(taps, scale, top, bottom), _weights(taps + LANES, scale, top, bottom)
            right = _weights(taps + 2 * LANES, scale, top, bottom)
            source, target = pixel(x, line // y.h, row, 0) + c, pixel(y, 0, line, 0) + c
            column, partial = _inputs(source, up, down, count), shift
            for _ in range(y.w - 1):
                total = _add(partial, middle, column)
                if strided:
                    source = source + x.pitch
                    column = _inputs(source, up, down, count)
                    total = _add(total, right, column)
                partial, source = _add(shift, left, column), source + x.pitch
                column = _inputs(source, up, down, count)
                if not strided:
                    total = _add(total, right, column)
                store_first(target, count, activate(post_op.activation, post_op.slope, total))
                target = target + y.pitch
            total = _add(partial, middle, column)
            if (y.w - 1) * stride + 1 < x.w:
                total = _add(total, right, _inputs(source + x.pitch, up, down, count))
            store_first(target, count, activate(post_op.activation, post_op.slope, total))
