from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Multiply
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option


class Gating(Layer):
    source: int | None = option(None, "The layer to multiply; a negative index is relative", key="from")
    activation: str = activation_option("linear")

    def gate_shape(self, source: Shape) -> Shape:
        return source

    def forward(self, context: Context) -> Tensor:
        if self.source is None:
            raise context.error(None, "it names no layer to multiply; add from=-2, or another")
        source, gate = context.output_of("from", self.source), context.input
        if gate.shape != (needed := self.gate_shape(source.shape)):
            raise context.size_error(
                "from", f"to multiply {source.shape}, the layer before it must give {needed}, not {gate.shape}"
            )
        return activate(context, self.activation, context.graph.apply(Multiply(), source, gate))


@register("sam")
class SpatialAttention(Gating):
    """Spatial attention: multiplies an earlier output elementwise by the previous layer's."""


@register("scale_channels")
class ScaleChannels(Gating):
    """Squeeze-and-excitation: scales each channel of an earlier output by a value from the previous layer."""

    scale_wh: bool = option(False, "The previous layer has one value for each position instead")

    def gate_shape(self, source: Shape) -> Shape:
        return Shape(1, source.h, source.w) if self.scale_wh else Shape(source.c, 1, 1)
