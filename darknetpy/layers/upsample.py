from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import MAX_WINDOW, check_fits


@register("upsample")
class Upsample(Layer):
    """Nearest-neighbour upsampling."""

    stride: int = option(2, "The factor; if negative, sum blocks instead", minimum=-MAX_WINDOW, maximum=MAX_WINDOW)
    scale: float = option(1.0, "Multiplies the result")

    def forward(self, context: Context) -> Tensor:
        if self.stride == 0:
            raise context.error("stride", "stride must not be 0; 2 doubles the size")
        op = ops.Upsample(self.stride, self.scale) if self.stride > 0 else ops.BlockSum(-self.stride, self.scale)
        check_fits(context, op, context.input)
        return context.graph.apply(op, context.input)
