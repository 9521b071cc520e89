"""How kernels see tensors."""

from typing import NamedTuple

from darknetpy.backends.cpu.jit import Floats, inline
from darknetpy.backends.cpu.simd import load_first, store, store_first
from darknetpy.backends.cpu.target import LANES


class Map(NamedTuple):
    """Channels-last images. `pitch` floats lie between pixels, so a map may be some of a wider map's channels."""

    data: Floats
    n: int
    h: int
    w: int
    c: int
    pitch: int


@inline
def pixel(x: Map, image: int, row: int, column: int) -> Floats:
    return x.data + ((image * x.h + row) * x.w + column) * x.pitch


@inline
def pixel_span(x: Map, job: int, per_job: int) -> tuple[int, int]:
    return job * per_job, min((job + 1) * per_job, x.n * x.h * x.w)


@inline
def copy_floats(target: Floats, source: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store_first(target + i, count - i, load_first(source + i, count - i))


@inline
def clear_floats(target: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store_first(target + i, count - i, 0.0)


@inline
def copy_rows(target: Floats, width: int, source: Floats, pitch: int, rows: int, columns: int) -> None:
    """Gather rows of `columns` values into rows of `width`, padded with 0. May write a vector past the last row."""
    if width <= LANES:
        for row in range(rows):
            store(target + row * width, load_first(source + row * pitch, columns))
    else:
        for row in range(rows):
            for i in range(0, width, LANES):
                store(target + row * width + i, load_first(source + row * pitch + i, columns - i))
