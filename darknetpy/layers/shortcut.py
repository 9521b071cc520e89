from typing import Literal

from darknetpy.graph.graph import Graph, Tensor
from darknetpy.graph.ops import Add, Concat, Overlay, Slice, WeightedSum
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import activate, activation_option, constant

NORMALIZATIONS: dict[str, Literal["none", "relu", "softmax"]] = {
    "none": "none",
    "relu": "relu",
    "avg_relu": "relu",
    "softmax": "softmax",
}


@register("shortcut")
class Shortcut(Layer):
    """A residual connection: adds earlier outputs to the previous layer's, on the channels and pixels they share."""

    sources: tuple[int, ...] = option((), "The layers to add; a negative index is relative", key="from")
    activation: str = activation_option("linear")
    alpha: float = option(1.0, "Multiplies the previous layer, where a source overlaps it")
    beta: float = option(1.0, "Multiplies the source")
    weights_type: str = option(
        "none",
        "Learn a weight for each operand, or for each channel of each operand",
        choices=("none", "per_feature", "per_layer", "per_channel"),
    )
    weights_normalization: str = option("none", "Normalize the learned weights to sum to 1", choices=NORMALIZATIONS)

    def forward(self, context: Context) -> Tensor:
        if not self.sources:
            raise context.error(None, "it names no layer to add; add from=-3, or a list")
        sources = [context.output_of("from", reference) for reference in self.sources]
        weighted = self.weights_type != "none"
        if (self.alpha, self.beta) != (1, 1) and (weighted or sources[1:]):
            raise context.error("from", "alpha and beta work only with one source and no weights; remove them")
        if weighted:
            return activate(context, self.activation, self._weighted_sum(context, sources))
        y = context.input
        for source in sources:
            y = self._add(context, y, source)
        return activate(context, self.activation, y)

    def _add(self, context: Context, x: Tensor, source: Tensor) -> Tensor:
        own, other = x.shape, source.shape
        if own[1:] == other[1:] and (self.alpha, self.beta) == (1, 1):
            return _add_shared_channels(context.graph, x, source)
        if (own.w // other.w, other.w // own.w) != (own.h // other.h, other.h // own.h):
            raise context.size_error("from", f"it adds maps of different aspect ratios, {own} and {other}")
        if own[1:] != other[1:] and max(own.w // other.w, other.w // own.w) == 1:
            context.warn(
                "from", "this shortcut's maps differ in size and overlap only at the top left; check the width"
            )
        return context.graph.apply(Overlay(self.alpha, self.beta), x, source)

    def _weighted_sum(self, context: Context, sources: list[Tensor]) -> Tensor:
        x = context.input
        for source in sources:
            if source.shape[1:] != x.shape[1:]:
                raise context.size_error("from", f"it weighs maps of unequal size, {x.shape} and {source.shape}")
        shape = (1 + len(sources), x.shape.c if self.weights_type == "per_channel" else 1)
        weights = context.param("weights", shape, constant(1), decay=True)
        op = WeightedSum(NORMALIZATIONS[self.weights_normalization])
        return context.graph.apply(op, x, *sources, params=[weights])


def _add_shared_channels(graph: Graph, x: Tensor, source: Tensor) -> Tensor:
    own, other = x.shape.c, source.shape.c
    if own <= other:
        return graph.apply(Add(), x, source if own == other else graph.apply(Slice(0, own), source))
    shared = graph.apply(Add(), graph.apply(Slice(0, other), x), source)
    return graph.apply(Concat(), shared, graph.apply(Slice(other, own - other), x))
