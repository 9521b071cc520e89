"""The core of one of our exports: the plain graph, around which `--nms` and `--layout` put nodes of their own."""

from collections.abc import Iterable, Mapping

from darknetpy.extras import needing

with needing("onnx", "an ONNX model"):
    from onnx import ModelProto, NodeProto, TensorProto, helper

WRAPPER_SCOPE = "wrapper/"  # The names of the nodes around the core start with this.
CORE_SCOPE = "net/"  # So do those of the core's input and outputs, while it is wrapped.
INPUT, DETECTOR_OUTPUTS = "input", ("boxes", "scores")


def rename(nodes: Iterable[NodeProto], names: Mapping[str, str]) -> None:
    for node in nodes:
        node.input[:], node.output[:] = ([names.get(name, name) for name in own] for own in (node.input, node.output))


def unwrap(model: ModelProto, channels: int) -> None:
    """Remove any nodes around the core. Its input then has no stated size."""
    graph = model.graph
    if not any(node.name.startswith(WRAPPER_SCOPE) for node in graph.node):
        return
    for items in (graph.node, graph.initializer):
        for number in reversed([number for number, item in enumerate(items) if item.name.startswith(WRAPPER_SCOPE)]):
            del items[number]
    rename(graph.node, {CORE_SCOPE + name: name for name in (INPUT, *DETECTOR_OUTPUTS)})
    del graph.input[:], graph.output[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [None, channels, None, None]))
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in DETECTOR_OUTPUTS)
