"""From layers to a graph, for one batch and input size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Detach, Graph, Param, Shape, Tensor
from darknetpy.graph.ops import Affine, PadAndScale
from darknetpy.layers.base import Context, Layer, SizeError
from darknetpy.layers.heads.base import Head
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Dialect, Source

MAX_NODES = 200_000
MAX_TENSOR = 2**31 - 1  # values, over the whole batch
PROBE_SIDE = 2**10 * 3**3 * 5 * 7  # a multiple of every likely total stride


@dataclass(frozen=True)
class Trace:
    graph: Graph  # its outputs are those with a loss, and the last layer's
    outputs: tuple[Tensor, ...]  # of each layer
    params: tuple[tuple[Param, ...], ...]  # those that each layer owns and a weights file holds


@dataclass(frozen=True)
class Tracer:
    options: NetOptions
    layers: Sequence[Layer]
    sources: Sequence[Source]

    @cached_property
    def _stops(self) -> list[tuple[int, int]]:
        return [(index + 1, layer.stopbackward) for index, layer in enumerate(self.layers) if layer.stopbackward]

    def frozen_layers(self, update: int | None = None) -> int:
        """How many layers `stopbackward` holds still after this many updates, or for ever."""

        def holds(until: int) -> bool:
            lasting = until == 1 or (until > 1 and self.options.dialect is Dialect.PJREDDIE)
            return lasting or (update is not None and update < until)

        return max([0, *(layers for layers, until in self._stops if holds(until))]) if self._stops else 0

    def trace(self, x: Tensor, training: bool, frozen: int) -> Trace:
        try:
            trace = self._trace(x, training, frozen)
        except SizeError as error:
            raise DarknetError(f"{error}{self._size_advice(x)}") from None
        for node in trace.graph.nodes:
            if node.output.batch * node.output.shape.size > MAX_TENSOR:
                raise self.sources[node.layer].error(
                    None,
                    f"layer {node.layer} gives {node.output.batch} x {node.output.shape} values, and the limit is "
                    f"{MAX_TENSOR:,}; use a smaller input, layer or mini-batch",
                )
        return trace

    def fits(self, x: Tensor) -> bool:
        return self._try(x) is not None

    def _trace(self, x: Tensor, training: bool, frozen: int) -> Trace:
        graph = Graph(x, training)
        outputs: list[Tensor] = []
        routed: list[Tensor] = []  # as later layers see them: dropout replaces its input's entry
        params: list[tuple[Param, ...]] = []
        first = self._prepared_input(graph)
        for graph.layer, layer in enumerate(self.layers):
            context = Context(graph, self.options, self.sources, self.layers, routed, params, first, frozen)
            y = layer.forward(context)
            has_loss = isinstance(layer, Head) or layer.loss_weight
            if y is x and (has_loss or graph.layer == len(self.layers) - 1):
                y = graph.apply(Affine(1), x)  # a graph's outputs come from its nodes
            if layer.onlyforward and training:
                y = graph.apply(Detach(), y)
            if len(graph.nodes) > MAX_NODES:
                raise context.error(None, f"the net has over {MAX_NODES:,} operations; use fewer layers or time_steps")
            if has_loss:
                graph.outputs.append(y)
            outputs.append(y)
            routed.append(y)
            params.append(tuple(context.params))
        graph.outputs = list(dict.fromkeys([*graph.outputs, outputs[-1]]))
        return Trace(graph, tuple(outputs), tuple(params))

    def _prepared_input(self, graph: Graph) -> Tensor:
        net = self.options
        op = PadAndScale(net.input_padding, net.input_scale, net.input_shift)
        return graph.input if op == PadAndScale(0, (1.0,), (0.0,)) else graph.apply(op, graph.input)

    def _try(self, x: Tensor) -> Trace | None:
        try:
            return self._trace(x, False, 0)
        except DarknetError:
            return None

    def _size_advice(self, x: Tensor) -> str:
        """The nearest input sizes that work, found from the net's own total stride."""
        channels, height, width = x.shape
        probe = self._try(Tensor(x.batch, Shape(channels, PROBE_SIDE, PROBE_SIDE)))
        maps = [y.shape for y in probe.outputs if min(y.shape[1:]) > 1] if probe else []
        down = max(round(PROBE_SIDE / min((shape.h for shape in maps), default=PROBE_SIDE)), 1)
        across = max(round(PROBE_SIDE / min((shape.w for shape in maps), default=PROBE_SIDE)), 1)
        below = Shape(channels, height // down * down, width // across * across)
        above = Shape(channels, height + -height % down, width + -width % across)
        sizes = [f"{shape.w}x{shape.h}" for shape in (below, above) if shape.size and self.fits(Tensor(x.batch, shape))]
        if not sizes:
            return "; check the input size, and the strides, padding and references before this layer"
        stride = f"{across}" if across == down else f"{across} across and {down} down"
        return f"; the net's total stride is {stride}, so change its {width}x{height} input to {' or '.join(sizes)}"
