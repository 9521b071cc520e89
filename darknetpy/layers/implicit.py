from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Constant
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import uniform


@register("implicit")
class Implicit(Layer):
    """YOLOR's implicit knowledge: ignores its input, and outputs the same learned values for every image."""

    filters: int = option(128, "Output channels", minimum=1)
    atoms: int = option(1, "Output height", minimum=1)
    mean: float = option(0.0, "Mean of the initial values")
    std: float = option(0.2, "Initial values are uniform within this distance of `mean`", minimum=0)

    def forward(self, context: Context) -> Tensor:
        weights = context.param("weights", (self.filters, self.atoms), uniform(self.std, self.mean), decay=True)
        return context.graph.apply(Constant(Shape(self.filters, self.atoms, 1)), context.input, params=[weights])
