from functools import partial, reduce

from darknetpy.graph.graph import Op, Tensor
from darknetpy.graph.ops import Add, Affine, Maximum, Multiply
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option

OPERATIONS: dict[str, Op] = {"sum": Add(), "prod": Multiply(), "max": Maximum()}


@register("eltwise")
class Eltwise(Layer):
    """Combines the previous layer's output elementwise with earlier ones of the same shape. Our own section."""

    sources: tuple[int, ...] = option((), "The other operands; a negative index is relative", key="from")
    operation: str = option("sum", "How they are combined", choices=OPERATIONS)
    coeff: tuple[float, ...] = option((), "Coefficients: one for the previous layer, then one for each of `from`")
    activation: str = activation_option("linear")

    def forward(self, context: Context) -> Tensor:
        if not self.sources:
            raise context.error(None, "it names no other operand; add from=-3, or a list")
        graph, first = context.graph, context.input
        operands = [first, *(context.output_of("from", reference) for reference in self.sources)]
        if other := next((x for x in operands if x.shape != first.shape), None):
            raise context.size_error("from", f"it combines maps of unequal shape, {first.shape} and {other.shape}")
        if len(self.coeff) not in (0, len(operands)):
            raise context.error("coeff", f"coeff has {len(self.coeff)} numbers; give {len(operands)}, one per operand")
        for index, factor in enumerate(self.coeff):
            if factor != 1:
                operands[index] = graph.apply(Affine(factor), operands[index])
        return activate(context, self.activation, reduce(partial(graph.apply, OPERATIONS[self.operation]), operands))
