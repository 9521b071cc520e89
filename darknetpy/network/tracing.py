"""Tracing: calling each layer's `forward` on symbolic tensors, to build the graph for one batch and input size."""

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
MAX_TENSOR = 2**31 - 1  # values in one tensor, over the whole batch
PROBE_SIDE = 2**10 * 3**3 * 5 * 7  # a multiple of every likely total stride


@dataclass(frozen=True)
class Trace:
    graph: Graph  # its outputs are those of the layers with a loss, and of the last layer
    outputs: tuple[Tensor, ...]  # one for each layer
    params: tuple[tuple[Param, ...], ...]  # the parameters that each layer stores in a weights file


@dataclass(frozen=True)
class Tracer:
    options: NetOptions
    layers: Sequence[Layer]
    sources: Sequence[Source]

    @cached_property
    def _stops(self) -> list[tuple[int, int]]:
        return [(index + 1, layer.stopbackward) for index, layer in enumerate(self.layers) if layer.stopbackward]

    def frozen_layers(self, step: int | None = None) -> int:
        """Return how many layers `stopbackward` freezes at this step, or permanently if `step` is None."""

        def is_frozen(until: int) -> bool:
            permanent = until == 1 or (until > 1 and self.options.dialect is Dialect.PJREDDIE)
            return permanent or (step is not None and step < until)

        return max([0, *(layers for layers, until in self._stops if is_frozen(until))]) if self._stops else 0

    def trace(self, x: Tensor, training: bool, frozen: int) -> Trace:
        try:
            trace = self._trace(x, training, frozen)
        except SizeError as error:
            raise DarknetError(error.message + self.size_advice(x), error.where) from None
        for node in trace.graph.nodes:
            if node.output.batch * node.output.shape.size > MAX_TENSOR:
                raise self.sources[node.layer].error(
                    None,
                    f"layer {node.layer} gives {node.output.batch} x {node.output.shape} values, and the limit is "
                    f"{MAX_TENSOR:,}; use a smaller input, layer or mini-batch",
                )
        return trace

    def _trace(self, x: Tensor, training: bool, frozen: int) -> Trace:
        graph = Graph(x, training)
        outputs: list[Tensor] = []
        routed: list[Tensor] = []  # the outputs as later layers see them, which dropout changes in place
        params: list[tuple[Param, ...]] = []
        first = self._prepared_input(graph)
        for graph.layer, layer in enumerate(self.layers):
            context = Context(graph, self.options, self.sources, self.layers, routed, params, first, frozen)
            y = layer.forward(context)
            has_loss = isinstance(layer, Head) or layer.loss_weight
            if y is x and (has_loss or graph.layer == len(self.layers) - 1):
                y = graph.apply(Affine(1), x)  # the graph's input cannot also be one of its outputs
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

    def _try_trace(self, x: Tensor) -> Trace | None:
        try:
            return self._trace(x, False, 0)
        except DarknetError:
            return None

    def size_advice(self, x: Tensor) -> str:
        """Return the end of a size error's message: the nearest input sizes that suit the network's total stride."""
        channels, height, width = x.shape
        probe = self._try_trace(Tensor(x.batch, Shape(channels, PROBE_SIDE, PROBE_SIDE)))
        maps = [y.shape for y in probe.outputs if min(y.shape[1:]) > 1] if probe else []
        stride_y = max(round(PROBE_SIDE / min((shape.h for shape in maps), default=PROBE_SIDE)), 1)
        stride_x = max(round(PROBE_SIDE / min((shape.w for shape in maps), default=PROBE_SIDE)), 1)
        below = Shape(channels, height // stride_y * stride_y, width // stride_x * stride_x)
        above = Shape(channels, height + -height % stride_y, width + -width % stride_x)
        shapes = (shape for shape in (below, above) if shape.size and self._try_trace(Tensor(x.batch, shape)))
        sizes = [f"{shape.w}x{shape.h}" for shape in shapes]
        if not sizes:
            return "; check the input size, and the strides, padding and references before this layer"
        stride = f"{stride_x}" if stride_x == stride_y else f"{stride_x} across and {stride_y} down"
        return f"; the net's total stride is {stride}, so change its {width}x{height} input to {' or '.join(sizes)}"
