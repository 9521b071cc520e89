from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option


@register("attention")
class Attention(Layer):
    """Self-attention between pixels. The input's channels are the queries, keys and values. Our own section."""

    heads: int = option(1, "Number of heads, which divide each of the three among them", minimum=1)
    key_size: int = option(32, "Channels of one head's query, and of its key", minimum=1)
    areas: int = option(1, "Attend only within each of this many runs of consecutive pixels", minimum=1)

    def forward(self, context: Context) -> Tensor:
        x = context.input.shape
        if x.c % self.heads or x.c // self.heads <= 2 * self.key_size:
            cause = f"its {x.c} input channels are not heads * (2 * key_size + a value's size)"
            raise context.error("heads", f"{cause}; correct heads or key_size")
        if x.h * x.w % self.areas:
            raise context.size_error("areas", f"areas={self.areas} does not divide the pixels of its {x} input")
        return context.graph.apply(ops.Attention(self.heads, self.key_size, self.areas), context.input)
