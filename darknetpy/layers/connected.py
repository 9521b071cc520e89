from collections.abc import Sequence
from math import prod

from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Param, Shape, Tensor
from darknetpy.graph.ops import Permute
from darknetpy.layers.base import Context, Layer, Stored, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activation_option, dense_block, stored_dense


@register("connected", "conn")
class Connected(Layer):
    """Each output is a weighted sum of the whole input."""

    takes_vector = True

    output: int = option(1, "Number of outputs", minimum=1)
    axis: int = option(1, "Weigh only the axes of NCHW from this one on; our own key", minimum=1, maximum=3)
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")
    init_scale: float = option(1.0, "Multiplies the first, random weights; darknetpy's own key", minimum=0)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        settings = self.output, self.batch_normalize, self.activation
        kept, inputs = x.shape[: self.axis - 1], prod(x.shape[self.axis - 1 :])
        block = dense_block(context, inputs, *settings, init_scale=self.init_scale, as_filters=bool(kept))
        if not kept:
            return block.apply(context, x)
        # Each row becomes a pixel, for a 1x1 convolution.
        rows, shape = prod(kept), Shape(*(*kept, self.output, 1)[:3])
        y = block.apply(context, context.graph.apply(Permute((rows, inputs), (1, 0), Shape(inputs, rows, 1)), x))
        return context.graph.apply(Permute((self.output, rows), (1, 0), shape), y)

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        return stored_dense(params, header)
