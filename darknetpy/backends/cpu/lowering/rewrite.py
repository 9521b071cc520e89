"""Rewrite dense and locally connected layers as im2col followed by a grouped 1x1 convolution."""

from dataclasses import dataclass, replace

from darknetpy.backends.cpu.kernels.pooling import Window
from darknetpy.backends.cpu.packing import Filters, Layout, Matrix
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Graph, Node, Op, Param, Shape
from darknetpy.graph.ops import Bias, Convolution, Dense, Local


@dataclass(frozen=True)
class Patches(Op):
    """im2col, with each image's result stored in one pixel as [position][tap][channel]."""

    window: Window
    rows: int
    columns: int

    def output_shape(self, x: Shape) -> Shape:
        return Shape(self.rows * self.columns * self.window.h * self.window.w * x.c, 1, 1)


@dataclass(frozen=True)
class Unflatten(Op):
    """A reshape from one pixel of [position][channel] back to height and width."""

    shape: Shape


@dataclass(frozen=True)
class PatchMatmul(Convolution):
    taps: int = 1  # the file orders a patch by channel, then tap


@dataclass(frozen=True)
class PositionBias(Bias):
    filters: int  # the file orders biases by filter, then position


def rewrite_as_convolutions(graph: Graph) -> Graph:
    result = replace(graph, nodes=[])
    for node in graph.nodes:
        result.layer = node.layer
        if isinstance(node.op, Dense):
            _dense(result, node, node.op.outputs)
        elif isinstance(node.op, Convolution) and _is_one_window(node.op, node.inputs[0].shape):
            _dense(result, node, node.op.filters)
        elif isinstance(node.op, Local):
            _local(result, node, node.op)
        else:
            result.nodes.append(node)
    return result


def _is_one_window(op: Convolution, x: Shape) -> bool:
    plain = op.padding == (0, 0) and op.dilation == op.groups == 1 and not op.links
    return plain and op.size == (x.h, x.w) != (1, 1)


def _dense(graph: Graph, node: Node, outputs: int) -> None:
    x = node.inputs[0]
    _, h, w = x.shape
    if h * w > 1:
        x = graph.apply(Patches(Window(h, w, 1, 1, 0, 0), 1, 1), x)
    graph.nodes.append(Node(PatchMatmul(outputs, (1, 1), taps=h * w), (x,), node.params, node.output, node.layer))


def _local(graph: Graph, node: Node, op: Local) -> None:
    shape, (weights, biases) = node.output.shape, node.params
    window = Window(op.size, op.size, op.stride, op.stride, op.padding, op.padding)
    flat = graph.apply(Patches(window, shape.h, shape.w), *node.inputs)
    matmul = PatchMatmul(shape.size, (1, 1), groups=shape.h * shape.w, taps=op.size**2)
    flat = graph.apply(PositionBias(op.filters), graph.apply(matmul, flat, params=[weights]), params=[biases])
    graph.nodes.append(Node(Unflatten(shape), (flat,), (), node.output, node.layer))


def filters_of(op: Convolution, x: Shape) -> Filters:
    return Filters(op.groups, op.filters // op.groups, x.c // op.groups, op.size[0] * op.size[1])


def parameter_layouts(graph: Graph) -> dict[Param, Layout]:
    layouts: dict[Param, Layout] = {}
    for node in rewrite_as_convolutions(graph).nodes:
        if isinstance(node.op, PositionBias):
            layouts[node.params[0]] = Matrix(node.op.filters, node.params[0].size)
        elif isinstance(node.op, Convolution):
            layout = filters_of(node.op, node.inputs[0].shape)
            # Groups of one channel need no reordering, and would be mistaken for depthwise filters.
            if isinstance(node.op, PatchMatmul) and (layout.channels > node.op.taps or layout.groups == 1):
                layout = Filters(layout.groups, layout.filters, layout.channels // node.op.taps, node.op.taps)
            if layouts.setdefault(node.params[0], layout) != layout:
                raise DarknetError(f"layer {node.layer} shares weights with a layer of other groups; make them equal")
    return layouts
