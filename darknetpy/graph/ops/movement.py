"""Operations that copy or rearrange values without changing them."""

from collections.abc import Sequence
from dataclasses import dataclass

from darknetpy.graph.graph import Op, Shape, Tensor


@dataclass(frozen=True)
class Concat(Op):
    """Joins maps of one height and width along the channels."""

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c + sum(other.c for other in others), x.h, x.w)


@dataclass(frozen=True)
class ChannelSlice(Op):
    start: int
    count: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(self.count, x.h, x.w)


@dataclass(frozen=True)
class BatchConcat(Op):
    """Joins tensors of one shape along the batch."""

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(sum(x.batch for x in inputs), inputs[0].shape)


@dataclass(frozen=True)
class BatchSlice(Op):
    start: int
    count: int

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(self.count, inputs[0].shape)


@dataclass(frozen=True)
class Reshape(Op):
    """The same values in CHW order."""

    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Permute(Op):
    """View each image as `view`, transpose it to `axes`, and view the result as `shape`."""

    view: tuple[int, ...]
    axes: tuple[int, ...]
    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Constant(Op):
    """The parameter for each image, or zeros without one. The input gives only the batch."""

    shape: Shape

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Crop(Op):
    """The centre; in training each image's own random window, half of them mirrored if `flip`. No gradient."""

    is_random = True

    height: int
    width: int
    flip: bool
    salt: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, self.height, self.width)


@dataclass(frozen=True)
class AxisConcat(Op):
    """Joins maps along axis 2 or 3 of NCHW."""

    axis: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        sides = list(x)
        sides[self.axis - 1] += sum(other[self.axis - 1] for other in others)
        return Shape(*sides)
