"""Operations that copy or rearrange values without changing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from darknetpy.graph.graph import Op, Shape, ShapedOp, Tensor


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    batch, *sides = (length if index == axis else side for index, side in enumerate(x.nchw))
    return Tensor(batch, Shape(*sides))


@dataclass(frozen=True)
class Concat(Op):
    """Concatenate the inputs along one axis of NCHW."""

    axis: int = 1

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return _resized(inputs[0], self.axis, sum(x.nchw[self.axis] for x in inputs))


@dataclass(frozen=True)
class Slice(Op):
    """Take `count` consecutive images (axis 0) or channels (axis 1)."""

    start: int
    count: int
    axis: Literal[0, 1] = 1

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return _resized(inputs[0], self.axis, self.count)


@dataclass(frozen=True)
class Reshape(ShapedOp):
    """Reshape each image, keeping its values in CHW order."""


@dataclass(frozen=True)
class Permute(Op):
    """View each image as `view`, transpose it to `axes`, and view the result as `shape`."""

    view: tuple[int, ...]
    axes: tuple[int, ...]
    shape: Shape

    def output_shape(self, x: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Constant(ShapedOp):
    """Repeat the parameter for each image, or give zeros if there is none. The input sets only the batch size."""


@dataclass(frozen=True)
class Crop(Op):
    """Crop the centre or, in training, a random window, mirrored half the time if `flip`. No gradient flows back."""

    is_random = True

    height: int
    width: int
    flip: bool
    salt: int

    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c, self.height, self.width)
