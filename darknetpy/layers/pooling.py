from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import AveragePool, DepthMax
from darknetpy.layers.base import Context, Layer, option, register
from darknetpy.layers.parts import ACTIVATIONS, MAX_WINDOW, activate, blur, check_fits, constant, first_weights


@dataclass(frozen=True, kw_only=True)
class Pooling(Layer):
    stride: int = option(1, "Step between windows", minimum=1, maximum=MAX_WINDOW)
    stride_x: int | None = option(None, "`stride` across", minimum=1, maximum=MAX_WINDOW)
    stride_y: int | None = option(None, "`stride` down", minimum=1, maximum=MAX_WINDOW)
    size: int | None = option(None, "Side of a window; `stride` if not given", minimum=1, maximum=MAX_WINDOW)
    padding: int | None = option(
        None, "Total of both sides; `size` - 1 if not given", minimum=0, maximum=2 * MAX_WINDOW
    )

    @property
    def strides(self) -> ops.Pair:
        return (self.stride_y or self.stride, self.stride_x or self.stride)

    def pool(self, context: Context, kind: type[ops.Pool], stride: ops.Pair) -> Tensor:
        x, size = context.input, self.size or self.stride
        op = kind(size, stride, size - 1 if self.padding is None else self.padding)
        check_fits(context, op, x)
        y, before = op.output_shape(x.shape), op.padding // 2
        if before >= size or (y.h - 1) * stride[0] - before >= x.shape.h or (y.w - 1) * stride[1] - before >= x.shape.w:
            raise context.error("padding", f"some windows hold only padding; use padding={2 * size - 2} or less")
        return context.graph.apply(op, x)


@register("maxpool", "max")
@dataclass(frozen=True, kw_only=True)
class MaxPool(Pooling):
    """The greatest value in each window."""

    refused: ClassVar[Mapping[str, float | None]] = {"maxpool_zero_nonmax": 0}

    antialiasing: int = option(0, "Run at stride 1, then blur at the stride: 1 is 3x3, 2 is 2x2", minimum=0)
    maxpool_depth: bool = option(False, "Pool across the channels instead")
    out_channels: int = option(1, "With `maxpool_depth`: output g pools every channel g + n * this", minimum=1)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        if not self.maxpool_depth:
            y = self.pool(context, ops.MaxPool, (1, 1) if self.antialiasing else self.strides)
        elif self.out_channels <= x.shape.c:
            y = context.graph.apply(DepthMax(self.out_channels), x)
        else:
            raise context.error("out_channels", f"out_channels may be {x.shape.c} at most, its input's channels")
        return blur(context, y, self.antialiasing, self.strides) if self.antialiasing else y


@register("local_avgpool", "local_avg")
@dataclass(frozen=True, kw_only=True)
class LocalAverage(Pooling):
    """The mean of each window's cells inside the image."""

    trainable: bool = option(False, "Each channel learns a weight and a bias for its means; our own key")
    activation: str = option("linear", "The function applied to the result; our own key", choices=ACTIVATIONS)

    def forward(self, context: Context) -> Tensor:
        y = self.pool(context, AveragePool, self.strides)
        if self.trainable:
            biases = context.param("biases", (y.shape.c,), constant(0))
            init = first_weights(context, constant(1), (self.size or self.stride) ** 2, 1)
            y = context.graph.apply(ops.Scale(), y, params=(context.param("scales", (y.shape.c,), init), biases))
        return activate(context, self.activation, y)


@register("avgpool", "avg")
@dataclass(frozen=True, kw_only=True)
class GlobalAverage(Layer):
    """The mean of each whole channel."""

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.GlobalAverage(), context.input)
