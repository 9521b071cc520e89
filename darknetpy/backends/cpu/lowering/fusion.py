"""Find the nodes that run as one fused op: convolution, batch norm or bias, activation, then shortcut or pooling."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from darknetpy.backends.cpu.kernels import activations
from darknetpy.graph.graph import Graph, Node, Tensor
from darknetpy.graph.ops import Activate, Activation, Add, BatchNorm, Bias, Convolution, LeakyRelu, Pool, Scale

NATIVE_ACTIVATIONS = {
    Activation.LINEAR: (activations.LEAKY_RELU, 1.0),
    Activation.RELU: (activations.LEAKY_RELU, 0.0),
    Activation.LEAKY: (activations.LEAKY_RELU, 0.1),
    Activation.RELIE: (activations.LEAKY_RELU, 0.01),
    Activation.RELU6: (activations.RELU6, 1.0),
    Activation.LOGISTIC: (activations.LOGISTIC, 1.0),
    Activation.TANH: (activations.TANH, 1.0),
    Activation.SWISH: (activations.SWISH, 1.0),
    Activation.MISH: (activations.MISH, 1.0),
    Activation.HARD_SIGMOID: (activations.HARD_SIGMOID, 1.0),
    Activation.HARD_SWISH: (activations.HARD_SWISH, 1.0),
}
LINEAR = NATIVE_ACTIVATIONS[Activation.LINEAR]
_FEW_CHANNELS = 8


@dataclass
class FusedOp:
    """A sequence of nodes that run as one. Every stage is optional."""

    input: Tensor
    output: Tensor
    layer: int
    conv: Node | None = None
    norm: Node | None = None
    activation: tuple[int, float] = LINEAR  # the kernels' activation code, and the slope of LEAKY_RELU
    residual: Tensor | None = None
    residual_first: bool = False  # The residual is added before the activation, as in ResNet.
    pooled: bool = False
    feeds_depthwise: bool = False  # The next op applies this one's batch norm and activation, as it reads z.

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.input, self.residual) if self.residual else (self.input,)

    def uses_batch_statistics(self, graph: Graph) -> bool:
        return (
            graph.training
            and self.norm is not None
            and isinstance(self.norm.op, BatchNorm)
            and not self.norm.op.is_frozen
        )


def native_activation(node: Node) -> tuple[int, float] | None:
    if isinstance(node.op, LeakyRelu) and node.op.slope <= 1:  # the kernels take max(x, slope * x)
        return activations.LEAKY_RELU, node.op.slope
    return NATIVE_ACTIVATIONS.get(node.op.kind) if isinstance(node.op, Activate) else None


def _is_2x2_max_pool(node: Node) -> bool:
    op, (_, h, w) = node.op, node.inputs[0].shape
    return any(op == Pool.darknet(2, (2, 2), padding) for padding in (0, 1)) and h % 2 == w % 2 == 0


def fuse(graph: Graph) -> list[FusedOp | Node]:
    readers = graph.readers()
    pending = graph.nodes[::-1]
    items: list[FusedOp | Node] = []
    differentiable = graph.differentiable() if graph.training or graph.input_gradient else set()
    while pending:
        first = pending[-1]
        is_fusable = isinstance(first.op, Convolution | BatchNorm | Scale | Bias) or native_activation(first)
        item = _take_fused_op(pending, readers) if is_fusable else pending.pop()
        earlier = items[-1] if items else None
        if isinstance(earlier, FusedOp) and isinstance(item, FusedOp) and _activates_a_sum(earlier, item):
            needs_z = item.output in differentiable or earlier.uses_batch_statistics(graph)
            if readers[item.input] == 1 and not needs_z:
                earlier.activation, earlier.residual_first, earlier.output = item.activation, True, item.output
                continue
        items.append(item)
    for earlier, later in pairwise(items):
        if isinstance(earlier, FusedOp) and isinstance(later, FusedOp) and later.input is earlier.output:
            is_private = readers[earlier.output] == 1 and earlier.output in differentiable
            earlier.feeds_depthwise = is_private and _train_together(graph, earlier, later)
    return items


def _activates_a_sum(first: FusedOp, second: FusedOp) -> bool:
    is_sum = first.conv is not None and first.activation == LINEAR and first.residual is not None
    return is_sum and second.input is first.output and not (second.conv or second.norm or second.residual)


def reads_planar_input(graph: Graph, node: Node) -> bool:
    """Return whether this is a first layer that reads the caller's NCHW array without converting it."""
    is_dense = isinstance(node.op, Convolution) and node.op.groups == 1
    return is_dense and node.inputs[0] is graph.input and graph.input.shape.c < _FEW_CHANNELS


def is_common_depthwise(node: Node) -> bool:
    """Return whether this is a depthwise convolution of size 3 with padding 1, and stride 1 or 2."""
    op = node.op
    if not isinstance(op, Convolution) or not 1 < op.groups == op.filters == node.inputs[0].shape.c:
        return False
    return (op.size, op.padding, op.dilation) == ((3, 3), (1, 1), 1) and op.stride in ((1, 1), (2, 2)) and not op.links


def _train_together(graph: Graph, first: FusedOp, second: FusedOp) -> bool:
    normalized = all(op.conv and op.uses_batch_statistics(graph) and not op.pooled for op in (first, second))
    plain = first.activation[0] == activations.LEAKY_RELU and first.residual is None
    conv = second.conv
    return normalized and plain and conv is not None and is_common_depthwise(conv) and conv.params[0].trainable


def _take_fused_op(pending: list[Node], readers: Counter[Tensor]) -> FusedOp:
    first = pending[-1]
    fused = FusedOp(first.inputs[0], first.inputs[0], first.layer)

    def take(matches: Callable[[Node], object]) -> Node | None:
        node = pending[-1] if pending else None
        if node and matches(node) and (node is first or (fused.output in node.inputs and readers[fused.output] == 1)):
            fused.output = pending.pop().output
            return node
        return None

    fused.conv = take(lambda node: isinstance(node.op, Convolution))
    fused.norm = take(lambda node: isinstance(node.op, BatchNorm | Scale | Bias))
    if node := take(native_activation):
        fused.activation = native_activation(node) or LINEAR
    activated = fused.output
    if node := take(lambda node: isinstance(node.op, Add)):
        fused.residual = next(tensor for tensor in node.inputs if tensor is not activated)
    elif fused.conv and fused.activation[0] == activations.LEAKY_RELU and fused.activation[1] >= 0:
        fused.pooled = take(_is_2x2_max_pool) is not None
    return fused
