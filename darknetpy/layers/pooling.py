from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import DepthMax, Pair, Pool
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import ACTIVATIONS, MAX_WINDOW, activate, blur, check_fits, constant, init_weights, pair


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

    def pool(self, context: Context, stride: Pair, average: bool) -> Tensor:
        x, size = context.input, self.size or self.stride
        op = Pool.darknet(size, stride, size - 1 if self.padding is None else self.padding, average)
        check_fits(context, op, x)
        y, before = op.output_shape(x.shape), op.before[0]
        if before >= size or (y.h - 1) * stride[0] - before >= x.shape.h or (y.w - 1) * stride[1] - before >= x.shape.w:
            raise context.error("padding", f"some windows hold only padding; use padding={2 * size - 2} or less")
        return context.graph.apply(op, x)


@register("maxpool", "max")
class MaxPool(Pooling):
    """The greatest value in each window."""

    refused = {"maxpool_zero_nonmax": 0}

    antialiasing: int = option(0, "Run at stride 1, then blur at the stride: 1 is 3x3, 2 is 2x2", minimum=0)
    maxpool_depth: bool = option(False, "Pool across the channels instead")
    out_channels: int = option(1, "With `maxpool_depth`: output g pools every channel g + n * this", minimum=1)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        if not self.maxpool_depth:
            y = self.pool(context, (1, 1) if self.antialiasing else self.strides, average=False)
        elif self.out_channels <= x.shape.c:
            y = context.graph.apply(DepthMax(self.out_channels), x)
        else:
            raise context.error("out_channels", f"out_channels may be {x.shape.c} at most, its input's channels")
        return blur(context, y, self.antialiasing, self.strides) if self.antialiasing else y


@register("local_avgpool", "local_avg")
class LocalAverage(Pooling):
    """The mean of each window's cells inside the image."""

    trainable: bool = option(False, "Each channel learns a weight and a bias for its means; our own key")
    activation: str = option("linear", "The function applied to the result; our own key", choices=ACTIVATIONS)

    def forward(self, context: Context) -> Tensor:
        y = self.pool(context, self.strides, average=True)
        if self.trainable:
            biases = context.param("biases", (y.shape.c,), constant(0))
            init = init_weights(context, constant(1), (self.size or self.stride) ** 2, 1)
            y = context.graph.apply(ops.Scale(), y, params=(context.param("scales", (y.shape.c,), init), biases))
        return activate(context, self.activation, y)


@register("avgpool", "avg")
class GlobalAverage(Layer):
    """The mean of each whole channel."""

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.GlobalAverage(), context.input)


def count_windows(sides: Pair, size: Pair, stride: Pair, padding: Pair, ceil: bool) -> Pair:
    """Caffe's rule. A ValueError says what does not fit."""
    counts = []
    for side, window, step, pad in zip(sides, size, stride, padding, strict=True):
        count = (side + 2 * pad - window + (step - 1 if ceil else 0)) // step + 1
        if any(padding) and (count - 1) * step >= side + pad:
            count -= 1
        if pad >= window:
            raise ValueError(f"a padding of {pad} fills a window of {window}; lower the padding")
        if count < 1:
            raise ValueError(f"its window does not fit its {sides[1]}x{sides[0]} input; enlarge the net's input")
        if (count - 1) * step >= side + pad:
            raise ValueError(f"its last window lies outside its {sides[1]}x{sides[0]} input; set round_mode to floor")
        counts.append(count)
    return counts[0], counts[1]


@register("pooling")
class PaddedPooling(Layer):
    """Caffe's pooling: any rectangle, its rounding, and averages that count the padding. Our own section."""

    pool: str = option("max", "The greatest value in each window, or the average", choices=("max", "ave"))
    size: int = option(1, "Side of a window", minimum=1, maximum=MAX_WINDOW)
    size_x: int | None = option(None, "`size` across", minimum=1, maximum=MAX_WINDOW)
    size_y: int | None = option(None, "`size` down", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Step between windows", minimum=1, maximum=MAX_WINDOW)
    stride_x: int | None = option(None, "`stride` across", minimum=1, maximum=MAX_WINDOW)
    stride_y: int | None = option(None, "`stride` down", minimum=1, maximum=MAX_WINDOW)
    padding: int = option(0, "Cells added on each side", minimum=0, maximum=MAX_WINDOW)
    padding_x: int | None = option(None, "`padding` at the left and right", minimum=0, maximum=MAX_WINDOW)
    padding_y: int | None = option(None, "`padding` above and below", minimum=0, maximum=MAX_WINDOW)
    round_mode: str = option("ceil", "Keep a last window that hangs over the edge, or not", choices=("ceil", "floor"))
    global_pooling: bool = option(False, "One window covers the whole input")

    def forward(self, context: Context) -> Tensor:
        x, average = context.input, self.pool == "ave"
        sides = x.shape.h, x.shape.w
        if self.global_pooling:
            return context.graph.apply(Pool.caffe(average, sides, sides, (1, 1), (0, 0), (1, 1)), x)
        size, stride = pair(self.size, self.size_y, self.size_x), pair(self.stride, self.stride_y, self.stride_x)
        padding = pair(self.padding, self.padding_y, self.padding_x)
        try:
            windows = count_windows(sides, size, stride, padding, self.round_mode == "ceil")
        except ValueError as error:
            raise context.error("size", str(error)) from None
        return context.graph.apply(Pool.caffe(average, sides, size, stride, padding, windows), x)
