from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import MAX_WINDOW, activate, activation_option, check_fits, constant, init_weights, uniform


@register("local")
class Local(Layer):
    """A locally connected layer: a convolution with separate filters and biases at each output position."""

    filters: int = option(1, "Output channels", minimum=1)
    size: int = option(1, "Kernel size", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Stride of the window", minimum=1, maximum=MAX_WINDOW)
    pad: int = option(0, "Zero padding on each side: 0, or (`size` - 1) / 2", minimum=0)
    activation: str = activation_option("logistic")

    def forward(self, context: Context) -> Tensor:
        if self.pad and self.size != 2 * self.pad + 1:
            raise context.error("pad", f"pad counts pixels here, so pad={self.pad} needs size={2 * self.pad + 1}")
        x, op = context.input, ops.Local(self.filters, self.size, self.stride, self.pad)
        check_fits(context, op, x)
        _, rows, columns = op.output_shape(x.shape)
        biases = context.param("biases", (self.filters, rows * columns), constant(0))
        shape = (rows * columns, self.filters, x.shape.c, self.size, self.size)
        fan_in = self.size**2 * x.shape.c
        init = init_weights(context, uniform((2 / fan_in) ** 0.5), fan_in, self.size**2 * self.filters)
        weights = context.param("weights", shape, init, decay=True)
        return activate(context, self.activation, context.graph.apply(op, x, params=(weights, biases)))
