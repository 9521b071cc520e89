from collections.abc import Sequence
from dataclasses import dataclass

from darknetpy.backends.graph import Param, Tensor
from darknetpy.formats.weights import Header
from darknetpy.layers.base import Context, Layer, Stored, option, register
from darknetpy.layers.parts import activation_option, dense_block, stored_dense


@register("connected", "conn")
@dataclass(frozen=True, kw_only=True)
class Connected(Layer):
    """Each output is a weighted sum of the whole input."""

    takes_vector = True

    output: int = option(1, "Number of outputs", minimum=1)
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")
    init_scale: float = option(1.0, "Multiplies the first, random weights; darknetpy's own key", minimum=0)

    def forward(self, context: Context) -> Tensor:
        x = context.input
        settings = self.output, self.batch_normalize, self.activation
        return dense_block(context, x.shape.size, *settings, init_scale=self.init_scale).apply(context, x)

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        return stored_dense(params, header)
