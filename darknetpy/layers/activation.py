from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option, constant


@register("activation")
class Activation(Layer):
    """Applies an activation function to its input."""

    activation: str = activation_option("linear")

    def forward(self, context: Context) -> Tensor:
        return activate(context, self.activation, context.input)


@register("prelu")
class ParametricRelu(Layer):
    """PReLU: a ReLU that learns each channel's negative slope, starting from 0.25. Our own section."""

    channel_shared: bool = option(False, "Learn one slope for all the channels")

    def forward(self, context: Context) -> Tensor:
        x = context.input
        slopes = context.param("slopes", (1 if self.channel_shared else x.shape.c,), constant(0.25))
        return context.graph.apply(ops.PRelu(), x, params=[slopes])


@register("axis_softmax")
class AxisSoftmax(Layer):
    """Softmax along one axis, with its exact gradient and no loss. Our own section."""

    axis: int = option(1, "The NCHW axis; 0 runs across the mini-batch, and -1 is the last", minimum=-4, maximum=3)

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.AxisSoftmax(self.axis % 4), context.input)


@register("empty", "silence")
class Empty(Layer):
    """Passes its input on unchanged. It holds a place, so that later layers keep their indices."""

    def forward(self, context: Context) -> Tensor:
        return context.input
