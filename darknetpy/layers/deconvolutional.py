from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import Deconvolution
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import (
    MAX_WINDOW,
    Block,
    activation_option,
    batch_norm_params,
    constant,
    init_weights,
    normal,
)


@register("deconvolutional", "deconv")
class Deconvolutional(Layer):
    """The transpose of a convolution: each input cell adds a filter to the output."""

    filters: int = option(1, "Output channels", minimum=1)
    size: int = option(1, "Side of a filter", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Step between filters in the output", minimum=1, maximum=MAX_WINDOW)
    pad: bool = option(False, "Trim half of `size`, whatever `padding` says")
    padding: int = option(0, "Cells trimmed from each side of the output", minimum=0, maximum=MAX_WINDOW)
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")

    def forward(self, context: Context) -> Tensor:
        x = context.input.shape
        op = Deconvolution(self.filters, self.size, self.stride, self.size // 2 if self.pad else self.padding)
        y = op.output_shape(x)
        if min(y) < 1:
            raise context.size_error("padding", f"the padding trims away all that its {x} input gives; use less")
        biases = context.param("biases", (self.filters,), constant(0))
        others = batch_norm_params(context, self.filters) if self.batch_normalize else []
        fans = self.size**2 * x.c, self.size**2 * self.filters
        init = init_weights(context, normal(0.02 * y.h * y.w / (x.h * x.w)), *fans)
        weights = context.param("weights", (x.c, self.filters, self.size, self.size), init, decay=True)
        return Block(op, weights, biases, others, self.activation).apply(context, context.input)
