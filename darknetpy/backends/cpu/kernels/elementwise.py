"""Elementwise kernels, and conversions between NCHW and NHWC."""

from typing import NamedTuple

from darknetpy.backends.cpu.kernels.activations import logistic
from darknetpy.backends.cpu.kernels.tensor_view import TensorView, pixel, pixel_span
from darknetpy.jit.kernel import ceil_div, inline, kernel
from darknetpy.jit.kinds import Fixed, Floats, Longs, Values
from darknetpy.jit.simd import hash_at_least, load, load_first, store_first, transpose_block, where
from darknetpy.jit.target import LANES


class Operand(NamedTuple):
    """An NHWC operand. A step of 0 broadcasts it along that axis."""

    data: Values
    image_step: int
    pixel_step: int


@inline
def _at(operand: Operand, image: int, p: int) -> Floats:
    return operand.data + image * operand.image_step + p * operand.pixel_step


@inline
def _image_span(y: TensorView, job: int, per_job: int) -> tuple[int, int, int]:
    jobs_per_image = ceil_div(y.h * y.w, per_job)
    first = job % jobs_per_image * per_job
    return job // jobs_per_image, first, min(first + per_job, y.h * y.w)


@kernel
def multiply_add(job: int, a: Operand, b: Operand, addend: Operand, y: TensorView, per_job: int) -> None:
    """Compute y = a * b + addend. With constant operands this also copies, adds, scales and clears."""
    image, first, end = _image_span(y, job, per_job)
    for p in range(first, end):
        x, factor, term = _at(a, image, p), _at(b, image, p), _at(addend, image, p)
        target = y.data + (image * y.h * y.w + p) * y.pitch
        for c in range(0, y.c, LANES):
            rest = y.c - c
            value = load_first(x + c, rest) * load_first(factor + c, rest) + load_first(term + c, rest)
            store_first(target + c, rest, value)


@inline
def _hash(h: int) -> int:
    h = (h ^ h >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    h = (h ^ h >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return h ^ h >> 16


@kernel
def dropout(
    job: int,
    x: TensorView,
    seeds: Longs,
    salt: int,
    threshold: int,
    scale: float,
    y: TensorView,
    accumulate: bool,
    per_job: int,
) -> None:
    """Apply dropout, forward or backward. The mask is recomputed from the seeds, never stored."""
    image, first, end = _image_span(y, job, per_job)
    key = _hash(seeds[image] + salt & 0xFFFFFFFF)
    for p in range(first, end):
        index = image * y.h * y.w + p
        for c in range(0, y.c, LANES):
            rest, target = y.c - c, y.data + index * y.pitch + c
            kept = hash_at_least(key + p * y.c + c, threshold)
            value = where(kept, load_first(x.data + index * x.pitch + c, rest) * scale, 0.0)
            store_first(target, rest, value + load_first(target, rest if accumulate else 0))


@kernel
def head_activation(
    job: int, x: TensorView, is_logistic: Floats, scale: Floats, shift: Floats, y: TensorView, per_job: int
) -> None:
    first, end = pixel_span(x, job, per_job)
    for p in range(first, end):
        for c in range(0, x.c, LANES):
            value = load_first(x.data + p * x.pitch + c, x.c - c)
            value = where(load(is_logistic + c) > 0.0, logistic(value), value)
            store_first(y.data + p * y.pitch + c, x.c - c, value * load(scale + c) + load(shift + c))


@kernel
def change_layout(job: int, x: TensorView, planar: Floats, to_planar: Fixed, per_job: int) -> None:
    """Copy between an NHWC view and an NCHW array."""
    image, first, end = _image_span(x, job, per_job)
    area = x.h * x.w
    for c in range(0, x.c, LANES):
        for p in range(first, end, LANES):
            pixels, by_pixel = x.data + (image * area + p) * x.pitch + c, (x.pitch, end - p, x.c - c)
            planes, by_plane = planar + (image * x.c + c) * area + p, (area, x.c - c, end - p)
            if to_planar:
                transpose_block(pixels, by_pixel, planes, by_plane)
            else:
                transpose_block(planes, by_plane, pixels, by_pixel)


@kernel
def pad_and_scale(
    job: int, planar: Floats, padding: int, scale: Floats, shift: Floats, y: TensorView, rows: int
) -> None:
    """Pad and scale the caller's NCHW array into `y`. A job takes `rows` rows, counted over all images."""
    h, w = y.h - 2 * padding, y.w - 2 * padding
    for line in range(job * rows, min((job + 1) * rows, y.n * y.h)):
        image, row = line // y.h, line % y.h
        for c in range(y.c):
            source, target = planar + ((image * y.c + c) * h + row - padding) * w, pixel(y, image, row, 0) + c
            inside, factor, offset = w if padding <= row < h + padding else 0, scale[c], shift[c]
            for column in range(padding):
                target[column * y.pitch] = offset
            if y.pitch == 1:
                for column in range(0, inside, LANES):
                    rest = inside - column
                    store_first(target + padding + column, rest, load_first(source + column, rest) * factor + offset)
            else:
                for column in range(inside):
                    target[(padding + column) * y.pitch] = source[column] * factor + offset
            for column in range(padding + inside, y.w):
                target[column * y.pitch] = offset
