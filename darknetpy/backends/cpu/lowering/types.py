"""Which tensors stay float32 in mixed precision. The others, and their gradients, are bfloat16."""

from darknetpy.backends.cpu.lowering.fusion import native_activation
from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Graph, Node, Tensor

_TYPED = (
    *(ops.Convolution, ops.BatchNorm, ops.Scale, ops.Bias, ops.Add, ops.Affine, ops.Dropout, ops.Slice, Detach),
    *(ops.Pool, ops.GlobalAverage, ops.Upsample),
)


def _takes_bfloat16(node: Node) -> bool:
    """The other operations run in NumPy, or in kernels that read single values."""
    if isinstance(node.op, ops.Concat):
        return node.op.axis <= 1
    if isinstance(node.op, ops.Multiply):
        return node.inputs[0].shape.c == node.inputs[1].shape.c
    return isinstance(node.op, _TYPED) or native_activation(node) is not None


def _depthwise_stem(graph: Graph) -> list[Tensor]:
    """Return the tensors from the second convolution up to the third, if the second is depthwise.

    Such a stem has few channels, and may carry its signal as a small change of a large value, which bfloat16 loses.
    """
    convolutions = [(index, node.op) for index, node in enumerate(graph.nodes) if isinstance(node.op, ops.Convolution)]
    if len(convolutions) < 3:
        return []
    (start, second), (end, _) = convolutions[1:3]
    is_depthwise = 1 < second.groups == second.filters
    return [node.output for node in graph.nodes[start:end]] if is_depthwise else []


def float32_tensors(graph: Graph) -> set[Tensor]:
    """Return those between the last convolutions and the outputs, which hold coordinates, and those of one pixel."""
    results = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.output in results and not isinstance(node.op, ops.Convolution):
            results.update(node.inputs)
    untyped = {tensor for node in graph.nodes if not _takes_bfloat16(node) for tensor in (*node.inputs, node.output)}
    small = {node.output for node in graph.nodes if node.output.shape[1:] == (1, 1)}
    return {graph.input, *results, *untyped, *small, *_depthwise_stem(graph)}
