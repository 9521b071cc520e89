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
    """A transposed convolution, then batch norm or a bias, then the activation."""

    filters: int = option(1, "Output channels", minimum=1)
    size: int = option(1, "Kernel size", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Upsampling stride", minimum=1, maximum=MAX_WINDOW)
    pad: bool = option(False, "Trim half of `size`; overrides `padding`")
    padding: int = option(0, "Pixels trimmed from each side of the output", minimum=0, maximum=MAX_WINDOW)
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")

    def forward(self, context: Context) -> Tensor:
        x = context.input.shape
        op = Deconvolution(self.filters, self.size, self.stride, self.size // 2 if self.pad else self.padding)
        y = op.output_shape(x)
        if min(y) < 1:
            raise context.size_error("padding", f"the padding leaves no output from its {x} input; use less")
        biases = context.param("biases", (self.filters,), constant(0))
        norm_params = batch_norm_params(context, self.filters) if self.batch_normalize else []
        fans = self.size**2 * x.c, self.size**2 * self.filters
        init = init_weights(context, normal(0.02 * y.h * y.w / (x.h * x.w)), *fans)
        weights = context.param("weights", (x.c, self.filters, self.size, self.size), init, decay=True)
        return Block(op, weights, biases, norm_params, self.activation).apply(context, context.input)
