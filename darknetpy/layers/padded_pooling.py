from dataclasses import dataclass

from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import PaddedPool, Pair
from darknetpy.layers.base import Context, Layer, option, register
from darknetpy.layers.parts import MAX_WINDOW, pair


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
@dataclass(frozen=True, kw_only=True)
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
            return context.graph.apply(PaddedPool(average, sides, (1, 1), (0, 0), (1, 1)), x)
        size, stride = pair(self.size, self.size_y, self.size_x), pair(self.stride, self.stride_y, self.stride_x)
        padding = pair(self.padding, self.padding_y, self.padding_x)
        try:
            windows = count_windows(sides, size, stride, padding, self.round_mode == "ceil")
        except ValueError as error:
            raise context.error("size", str(error)) from None
        return context.graph.apply(PaddedPool(average, size, stride, padding, windows), x)
