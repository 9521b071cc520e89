from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option


@register("dropout")
class Dropout(Layer):
    """In training, zeroes values at random and scales up the rest."""

    ignored = ("dropblock_size_abs", "dropblock_size_rel")
    refused_in_training = {"dropblock": 0}

    probability: float = option(0.2, "Probability of zeroing a value", minimum=0, maximum=0.9999, pjreddie=0.5)

    def forward(self, context: Context) -> Tensor:
        if not (context.graph.training and self.probability):
            return context.input
        y = context.graph.apply(ops.Dropout(self.probability, salt=context.index), context.input)
        if context.outputs:
            context.outputs[-1] = y  # Darknet works in place, so a route to the previous layer sees the zeros too
        return y
