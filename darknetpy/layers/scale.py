from math import prod

from darknetpy.graph import ops
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option, constant


@register("scale")
class Scale(Layer):
    """Learns a scale and a bias for each channel, or for each position along other axes. Our own section."""

    axis: int = option(1, "The first axis of NCHW along which they vary", minimum=1, maximum=3)
    num_axes: int = option(1, "How many axes they vary along; -1 is all that follow", minimum=-1, maximum=3)
    activation: str = activation_option("linear")

    def forward(self, context: Context) -> Tensor:
        graph, x, start = context.graph, context.input, self.axis - 1
        end = 3 if self.num_axes < 0 else start + self.num_axes
        if end > 3:
            raise context.error("num_axes", f"from axis={self.axis} on, there are only {3 - start}; lower num_axes")
        outer, count, inner = prod(x.shape[:start]), prod(x.shape[start:end]), prod(x.shape[end:])
        biases = context.param("biases", (count,), constant(0))
        params = context.param("scales", (count,), constant(1)), biases
        if (outer, count) == (1, x.shape.c):
            y = graph.apply(ops.Scale(), x, params=params)
        else:
            y = graph.apply(ops.Permute((outer, count, inner), (1, 0, 2), Shape(count, outer, inner)), x)
            y = graph.apply(ops.Scale(), y, params=params)
            y = graph.apply(ops.Permute((count, outer, inner), (1, 0, 2), x.shape), y)
        return activate(context, self.activation, y)
