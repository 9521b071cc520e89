"""Strided views of device memory, which follow NumPy's rules for shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from darknetpy.backends.cuda.gpu import ALIGNMENT, MAX_ELEMENTS
from darknetpy.backends.memory import Address, round_up, temporary

LANES = 4  # floats in a vector of the kernels


@dataclass(frozen=True)
class View:
    data: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in floats

    @property
    def size(self) -> int:
        return prod(self.shape)

    def reshaped(self, *shape: int) -> "View":
        """Reshape a contiguous view. One length may be -1."""
        result = dense(self.data, [self.size // -prod(shape) if side < 0 else side for side in shape])
        assert result.size == self.size and self == dense(self.data, self.shape)
        return result

    def split(self, axis: int, inner: int) -> "View":
        """Split an axis in two: the complete blocks of length `inner`, and the positions within a block."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1] = shape[axis] // inner, inner
        strides[axis : axis + 1] = strides[axis] * inner, strides[axis]
        return View(self.data, tuple(shape), tuple(strides))

    def transposed(self, *axes: int) -> "View":
        return View(self.data, tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def part(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, data=self.data + start * self.strides[axis], shape=tuple(shape), strides=tuple(strides))

    def pixels(self) -> "View":
        """Merge the rows and columns of feature maps into one axis."""
        return View(self.data, (*self.shape[:2], self.shape[2] * self.shape[3]), (*self.strides[:2], self.strides[3]))

    def in_vectors(self, axis: int) -> "View | None":
        """Return a view of the aligned vectors that lie along this axis, if the values form such."""
        others = [step for other, step in enumerate(self.strides) if other != axis and self.shape[other] > 1]
        if self.strides[axis] != 1 or any(number % LANES for number in (self.shape[axis], self.data.offset, *others)):
            return None
        return self.part(axis, 0, self.shape[axis] // LANES, LANES)

    def as_maps(self, channels_last: bool) -> "View | None":
        """Return these feature maps with the strides of `maps`, if they are packed in that layout."""
        wanted = maps(self.data, self.shape, channels_last)
        axes = zip(self.shape, self.strides, wanted.strides, strict=True)
        return wanted if all(side == 1 or own == step for side, own, step in axes) else None

    def repeated(self, count: int) -> "View":
        """Broadcast the first axis to this length."""
        return self if self.shape[0] == count else View(self.data, (count, *self.shape[1:]), (0, *self.strides[1:]))


def dense(data: Address, shape: Sequence[int]) -> View:
    return View(data, tuple(shape), tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))


def maps(data: Address, nchw: Sequence[int], channels_last: bool) -> View:
    """View memory as feature maps. The axes are NCHW, whichever the order in memory is."""
    images, channels, *sides = nchw
    return dense(data, (images, *sides, channels)).transposed(0, 3, 1, 2) if channels_last else dense(data, nchw)


def new_maps(nchw: Sequence[int], channels_last: bool) -> View:
    return maps(new_view(*nchw).data, nchw, channels_last)


def new_view(*shape: int) -> View:
    """Return a view of a new, uninitialised buffer in the arena."""
    if prod(shape) > MAX_ELEMENTS:  # cuDNN would refuse it, and a kernel's offsets into it would wrap
        raise MemoryError(f"one tensor would hold {prod(shape)} values")
    return dense(temporary(round_up(prod(shape), ALIGNMENT)), shape)
