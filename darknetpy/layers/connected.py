from math import prod

from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Permute
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activation_option, dense_block


@register("connected", "conn")
class Connected(Layer):
    """A fully connected layer: each output is a weighted sum of the whole input."""

    takes_vector = is_dense = True

    output: int = option(1, "Number of outputs", minimum=1)
    axis: int = option(1, "Sum only over the NCHW axes from this one on; our own key", minimum=1, maximum=3)
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")
    init_scale: float = option(1.0, "Multiplies the initial random weights; our own key", minimum=0)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        settings = self.output, self.batch_normalize, self.activation
        kept, inputs = x.shape[: self.axis - 1], prod(x.shape[self.axis - 1 :])
        block = dense_block(context, inputs, *settings, init_scale=self.init_scale, as_filters=bool(kept))
        if not kept:
            return block.apply(context, x)
        # Treat each row as a pixel, so that a 1x1 convolution does the work.
        rows, shape = prod(kept), Shape(*(*kept, self.output, 1)[:3])
        y = block.apply(context, context.graph.apply(Permute((rows, inputs), (1, 0), Shape(inputs, rows, 1)), x))
        return context.graph.apply(Permute((self.output, rows), (1, 0), shape), y)
