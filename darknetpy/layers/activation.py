from dataclasses import dataclass

from darknetpy.backends.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.parts import activate, activation_option


@register("activation")
@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    """An activation alone."""

    activation: str = activation_option("linear")

    def forward(self, context: Context) -> Tensor:
        return activate(context, self.activation, context.input)


@register("empty", "silence")
@dataclass(frozen=True, kw_only=True)
class Empty(Layer):
    """Passes its input on, and keeps a layer's number."""

    def forward(self, context: Context) -> Tensor:
        return context.input
