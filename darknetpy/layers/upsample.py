from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import BlockSum
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import MAX_WINDOW, check_fits


@register("upsample")
class Upsample(Layer):
    """Repeats each cell across and down."""

    stride: int = option(2, "Repeats; a negative number sums blocks instead", minimum=-MAX_WINDOW, maximum=MAX_WINDOW)
    scale: float = option(1.0, "Factor on the result")

    def forward(self, context: Context) -> Tensor:
        if self.stride == 0:
            raise context.error("stride", "stride must not be 0; 2 doubles the size")
        op = ops.Upsample(self.stride, self.scale) if self.stride > 0 else BlockSum(-self.stride, self.scale)
        check_fits(context, op, context.input)
        return context.graph.apply(op, context.input)
