"""Divides a graph into its body, which is translated node by node, and a detector's tail, which becomes a head."""

from typing import NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.zoo.onnx.source import Node, Source

_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger")
_TASKS = {"segment": "segmentation", "pose": "pose", "obb": "rotated boxes"}


class Outline(NamedTuple):
    body: list[Node]  # these compute on the image
    ends: list[str]  # the outputs of a detector's prediction layers, or a classifier's output
    tail: list[Node]  # empty for a classifier
    is_detector: bool
    fixed: list[str]  # the tensors that are read here, and that depend only on constants and shapes
    nms_iou: str  # the name of the IoU limit, if the graph has NMS

    @property
    def tail_outputs(self) -> list[str]:
        return [name for node in self.tail for name in node.output if name]


def outline_of(source: Source) -> Outline:
    if kind := _TASKS.get(source.metadata.get("task", "")):
        raise DarknetError(f"this model is for {kind}; only detectors of boxes and classifiers are read", source.path)
    for node in (node for node in source.nodes if node.op_type in _QUANTISED):
        raise source.error(
            node, "the graph is quantised; run it in ONNX Runtime, or export the model in float32 or float16"
        )
    nodes = _downstream(source.nodes, {source.input.name})
    first, *others = source.model.graph.output
    sides = [side.dim_value for side in first.type.tensor_type.shape.dim]
    is_vector = len(sides) == 2 or sides[2:] == [1, 1]
    is_detector = bool(others) or not is_vector or any(node.op_type == "NonMaxSuppression" for node in nodes)
    ends = _predictions(nodes) if is_detector else [first.name]
    body = _upstream(nodes, set(ends))
    known = {"", source.input.name, *source.constants, *(name for node in body for name in node.output)}
    iou = next((name for node in nodes if node.op_type == "NonMaxSuppression" for name in node.input[3:4]), "")
    fixed = [name for name in (iou, *(name for node in body for name in node.input)) if name not in known]
    return Outline(body, ends, _downstream(nodes, set(ends)) if is_detector else [], is_detector, fixed, iou)


def _predictions(nodes: list[Node]) -> list[str]:
    """Return the outputs of the weighted layers that feed no other. One that only averages a distribution is none."""
    makers = {name: node for node in nodes for name in node.output}

    def averages(node: Node) -> bool:
        while (before := makers.get(node.input[0])) and before.op_type == "Transpose":
            node = before
        return bool(before and before.op_type == "Softmax")

    convolutions = [node for node in nodes if node.op_type in ("Conv", "Gemm") and not averages(node)]
    inner = {name for node in _upstream(nodes, {node.input[0] for node in convolutions}) for name in node.output}
    last = [node for node in convolutions if node.output[0] not in inner]
    # Our own exports add the biases in a node of their own.
    biased = {node.input[0]: node.output[0] for node in nodes if node.op_type == "Add" and node.input[1] not in makers}
    reshaped = {node.input[0]: node.output[0] for node in nodes if node.op_type == "Reshape"}
    biased |= {name: biased[maps] for name, maps in reshaped.items() if maps in biased and name not in biased}
    return [node.output[0] if node.input[2:] else biased.get(node.output[0], node.output[0]) for node in last]


def _downstream(nodes: list[Node], names: set[str]) -> list[Node]:
    found = []
    for node in nodes:
        if node.op_type != "Shape" and not names.isdisjoint(node.input):
            found.append(node)
            names.update(node.output)
    return found


def _upstream(nodes: list[Node], names: set[str]) -> list[Node]:
    found = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            found.append(node)
            names.update(node.input)
    return found[::-1]
