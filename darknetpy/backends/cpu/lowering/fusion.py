"""Chains of nodes that run as one: convolution, batch norm or scale or bias, activation, then a shortcut or pooling."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from darknetpy.backends.cpu.kernels import activations
from darknetpy.graph.graph import Graph, Node, Tensor
from darknetpy.graph.ops import Activate, Activation, Add, BatchNorm, Bias, Convolution, LeakyRelu, Pool, Scale

NATIVE_ACTIVATIONS = {
    Activation.LINEAR: (activations.RECTIFIER, 1.0),
    Activation.RELU: (activations.RECTIFIER, 0.0),
    Activation.LEAKY: (activations.RECTIFIER, 0.1),
    Activation.RELIE: (activations.RECTIFIER, 0.01),
    Activation.RELU6: (activations.RELU6, 1.0),
    Activation.LOGISTIC: (activations.LOGISTIC, 1.0),
    Activation.TANH: (activations.TANH, 1.0),
    Activation.SWISH: (activations.SWISH, 1.0),
    Activation.MISH: (activations.MISH, 1.0),
    Activation.HARD_SIGMOID: (activations.HARD_SIGMOID, 1.0),
    Activation.HARD_SWISH: (activations.HARD_SWISH, 1.0),
}
LINEAR = NATIVE_ACTIVATIONS[Activation.LINEAR]


@dataclass
class FusedOp:
    """Every link is optional."""

    input: Tensor
    output: Tensor
    layer: int
    product: Node | None = None
    norm: Node | None = None
    activation: tuple[int, float] = LINEAR  # the kernels' code, and a rectifier's slope
    residual: Tensor | None = None
    pooled: bool = False


def _native_activation(node: Node) -> tuple[int, float] | None:
    if isinstance(node.op, LeakyRelu) and node.op.slope <= 1:  # the kernels take max(x, slope * x)
        return activations.RECTIFIER, node.op.slope
    return NATIVE_ACTIVATIONS.get(node.op.kind) if isinstance(node.op, Activate) else None


def _is_native_activation(node: Node) -> bool:
    return _native_activation(node) is not None


def _is_plain_halving(node: Node) -> bool:
    op, (_, h, w) = node.op, node.inputs[0].shape
    return any(op == Pool.darknet(2, (2, 2), padding) for padding in (0, 1)) and h % 2 == w % 2 == 0


def fuse(graph: Graph) -> list[FusedOp | Node]:
    readers = graph.readers()
    pending = graph.nodes[::-1]
    fused: list[FusedOp | Node] = []
    while pending:
        first = pending[-1]
        starts_chain = isinstance(first.op, Convolution | BatchNorm | Scale | Bias) or _is_native_activation(first)
        fused.append(_take_chain(pending, readers) if starts_chain else pending.pop())
    return fused


def _take_chain(pending: list[Node], readers: Counter[Tensor]) -> FusedOp:
    first = pending[-1]
    chain = FusedOp(first.inputs[0], first.inputs[0], first.layer)

    def take(fits: Callable[[Node], bool]) -> Node | None:
        node = pending[-1] if pending else None
        if node and fits(node) and (node is first or (chain.output in node.inputs and readers[chain.output] == 1)):
            chain.output = pending.pop().output
            return node
        return None

    chain.product = take(lambda node: isinstance(node.op, Convolution))
    chain.norm = take(lambda node: isinstance(node.op, BatchNorm | Scale | Bias))
    if node := take(_is_native_activation):
        chain.activation = _native_activation(node) or LINEAR
    activated = chain.output
    if node := take(lambda node: isinstance(node.op, Add)):
        chain.residual = next(tensor for tensor in node.inputs if tensor is not activated)
    elif chain.product and chain.activation[0] == activations.RECTIFIER and chain.activation[1] >= 0:
        chain.pooled = take(_is_plain_halving) is not None
    return chain
