from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import Pair
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import ACTIVATIONS, MAX_WINDOW, activate, blur, check_fits, constant, init_weights, pair


class Pooling(Layer):
    stride: int = option(1, "Stride of the window", minimum=1, maximum=MAX_WINDOW)
    stride_x: int | None = option(None, "Horizontal `stride`", minimum=1, maximum=MAX_WINDOW)
    stride_y: int | None = option(None, "Vertical `stride`", minimum=1, maximum=MAX_WINDOW)
    size: int | None = option(None, "Window size; `stride` if absent", minimum=1, maximum=MAX_WINDOW)
    padding: int | None = option(None, "Sum of both sides; `size` - 1 if absent", minimum=0, maximum=2 * MAX_WINDOW)

    @property
    def strides(self) -> Pair:
        return (self.stride_y or self.stride, self.stride_x or self.stride)

    def pool(self, context: Context, stride: Pair, average: bool) -> Tensor:
        x, size = context.input, self.size or self.stride
        op = ops.Pool.darknet(size, stride, size - 1 if self.padding is None else self.padding, average)
        check_fits(context, op, x)
        y, before = op.output_shape(x.shape), op.before[0]
        if before >= size or (y.h - 1) * stride[0] - before >= x.shape.h or (y.w - 1) * stride[1] - before >= x.shape.w:
            raise context.error("padding", f"some windows hold only padding; use padding={2 * size - 2} or less")
        return context.graph.apply(op, x)


@register("maxpool", "max")
class MaxPool(Pooling):
    """Max pooling."""

    refused = {"maxpool_zero_nonmax": 0}

    antialiasing: int = option(0, "Run at stride 1, then apply a strided blur: 1 is 3x3, 2 is 2x2", minimum=0)
    maxpool_depth: bool = option(False, "Pool across the channels instead")
    out_channels: int = option(1, "With `maxpool_depth`: output g pools the channels g + n * `out_channels`", minimum=1)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        if not self.maxpool_depth:
            y = self.pool(context, (1, 1) if self.antialiasing else self.strides, average=False)
        elif self.out_channels <= x.shape.c:
            y = context.graph.apply(ops.DepthMax(self.out_channels), x)
        else:
            raise context.error("out_channels", f"out_channels must not exceed its {x.shape.c} input channels")
        return blur(context, y, self.antialiasing, self.strides) if self.antialiasing else y


@register("local_avgpool", "local_avg")
class LocalAverage(Pooling):
    """Average pooling. The padding does not count toward the average."""

    trainable: bool = option(False, "Learn a scale and a bias for each channel; our own key")
    activation: str = option("linear", "The activation function; our own key", choices=ACTIVATIONS)

    def forward(self, context: Context) -> Tensor:
        y = self.pool(context, self.strides, average=True)
        if self.trainable:
            biases = context.param("biases", (y.shape.c,), constant(0))
            init = init_weights(context, constant(1), (self.size or self.stride) ** 2, 1)
            y = context.graph.apply(ops.Scale(), y, params=(context.param("scales", (y.shape.c,), init), biases))
        return activate(context, self.activation, y)


@register("avgpool", "avg")
class GlobalAverage(Layer):
    """Global average pooling: the mean of each channel."""

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.GlobalAverage(), context.input)


def count_windows(sides: Pair, size: Pair, stride: Pair, padding: Pair, ceil: bool) -> Pair:
    """Return the output size by Caffe's rule, or raise a ValueError that says what does not fit."""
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
    """Caffe's pooling, with rectangular windows, its rounding, and averages that count padding. Our own section."""

    pool: str = option("max", "Max or average pooling", choices=("max", "ave"))
    size: int = option(1, "Window size", minimum=1, maximum=MAX_WINDOW)
    size_x: int | None = option(None, "Horizontal `size`", minimum=1, maximum=MAX_WINDOW)
    size_y: int | None = option(None, "Vertical `size`", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Stride of the window", minimum=1, maximum=MAX_WINDOW)
    stride_x: int | None = option(None, "Horizontal `stride`", minimum=1, maximum=MAX_WINDOW)
    stride_y: int | None = option(None, "Vertical `stride`", minimum=1, maximum=MAX_WINDOW)
    padding: int = option(0, "Padding on each side", minimum=0, maximum=MAX_WINDOW)
    padding_x: int | None = option(None, "`padding` at the left and right", minimum=0, maximum=MAX_WINDOW)
    padding_y: int | None = option(None, "`padding` above and below", minimum=0, maximum=MAX_WINDOW)
    round_mode: str = option("ceil", "`ceil` keeps a last window that overhangs the edge", choices=("ceil", "floor"))
    global_pooling: bool = option(False, "One window covers the whole input")

    def forward(self, context: Context) -> Tensor:
        x, average = context.input, self.pool == "ave"
        sides = x.shape.h, x.shape.w
        if self.global_pooling:
            return context.graph.apply(ops.Pool.caffe(average, sides, sides, (1, 1), (0, 0), (1, 1)), x)
        size, stride = pair(self.size, self.size_y, self.size_x), pair(self.stride, self.stride_y, self.stride_x)
        padding = pair(self.padding, self.padding_y, self.padding_x)
        try:
            windows = count_windows(sides, size, stride, padding, self.round_mode == "ceil")
        except ValueError as error:
            raise context.error("size", str(error)) from None
        return context.graph.apply(ops.Pool.caffe(average, sides, size, stride, padding, windows), x)
