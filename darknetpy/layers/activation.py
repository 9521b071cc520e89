from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import PRelu
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option, constant


@register("activation")
class Activation(Layer):
    """An activation alone."""

    activation: str = activation_option("linear")

    def forward(self, context: Context) -> Tensor:
        return activate(context, self.activation, context.input)


@register("prelu")
class ParametricRelu(Layer):
    """A rectifier that learns each channel's slope below zero, from 0.25. Our own section."""

    channel_shared: bool = option(False, "Learn one slope for all the channels")

    def forward(self, context: Context) -> Tensor:
        x = context.input
        slopes = context.param("slopes", (1 if self.channel_shared else x.shape.c,), constant(0.25))
        return context.graph.apply(PRelu(), x, params=[slopes])


@register("axis_softmax")
class AxisSoftmax(Layer):
    """Softmax along one axis, with its exact gradient and no loss. Our own section."""

    axis: int = option(1, "The axis of NCHW; 0 mixes the images of a pass, and -1 is the last", minimum=-4, maximum=3)

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.AxisSoftmax(self.axis % 4), context.input)


@register("empty", "silence")
class Empty(Layer):
    """Passes its input on, and keeps a layer's number."""

    def forward(self, context: Context) -> Tensor:
        return context.input
