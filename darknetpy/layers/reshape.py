"""Layers that change only the shape, and keep the values in order. Axes are counted in NCHW."""

from collections.abc import Sequence
from math import prod

from darknetpy.graph import ops
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option


def reshaped(dims: Sequence[int], shape: Sequence[int], axis: int, num_axes: int) -> tuple[int, ...]:
    """Return the new dimensions by Caffe's rule, or raise a ValueError that says what does not fit."""
    start = axis if axis >= 0 else len(dims) + axis + 1
    end = len(dims) if num_axes == -1 else start + num_axes
    if not 0 <= start <= end <= len(dims):
        raise ValueError(f"axis {axis} and num_axes {num_axes} reach outside its input's {len(dims)} axes")
    if list(shape).count(-1) > 1 or min(shape, default=0) < -1:
        raise ValueError("a shape may hold one -1, and no other negative number")
    if 0 in shape[len(dims) - start :]:
        raise ValueError(f"a 0 copies an axis, but its input has only {len(dims)}")
    result = [*dims[:start], *(side or dims[start + i] for i, side in enumerate(shape)), *dims[end:]]
    if -1 in result:
        result[result.index(-1)] = prod(dims) // -prod(result)
    if prod(result) != prod(dims):
        raise ValueError(f"its input, {'x'.join(map(str, dims))}, does not fill the shape {','.join(map(str, shape))}")
    return tuple(result)


class Reshaping(Layer):
    takes_vector = True

    def reshape(self, context: Context, key: str, shape: Sequence[int], axis: int, num_axes: int) -> Tensor:
        x = context.input
        try:
            images, *sides = reshaped((1, *x.shape), shape, axis, num_axes)
        except ValueError as error:
            raise context.error(key, f"{error}; correct {key}") from None
        if images != 1 or len(sides) > 3:
            raise context.error(key, "the result must keep the batch axis and have at most 4 axes; use shape=0,C,H,W")
        result = Shape(*sides, *[1] * (3 - len(sides)))
        return x if result == x.shape else context.graph.apply(ops.Reshape(result), x)


@register("reshape")
class Reshape(Reshaping):
    """Gives some axes of NCHW a new shape, as in Caffe. Missing axes at the end have length 1. Our own section."""

    shape: tuple[int, ...] = option((0, -1), "The new dimensions: 0 copies the input's, and -1 is inferred", minimum=-1)
    axis: int = option(0, "The first axis to replace; -1 is after the last", minimum=-5, maximum=4)
    num_axes: int = option(-1, "How many axes to replace; -1 is all that follow", minimum=-1, maximum=4)

    def forward(self, context: Context) -> Tensor:
        return self.reshape(context, "shape", self.shape, self.axis, self.num_axes)


@register("flatten")
class Flatten(Reshaping):
    """Merges consecutive NCHW axes into one. Our own section."""

    axis: int = option(1, "The first axis to merge; negative axes count from the end", minimum=-3, maximum=3)
    end_axis: int = option(-1, "The last axis to merge", minimum=-3, maximum=3)

    def forward(self, context: Context) -> Tensor:
        first, last = self.axis % 4, self.end_axis % 4
        if not 1 <= first <= last:
            raise context.error("axis", "axis must be 1 or more, and end_axis may not come before it; correct either")
        return self.reshape(context, "axis", (-1,), first, last - first + 1)
