"""Export a network to model.onnx."""

from importlib.metadata import version
from pathlib import Path

import numpy as np

from darknetpy.converters.onnx.builder import OPSET, Builder, Value
from darknetpy.converters.onnx.heads import DECODERS, Decoded
from darknetpy.converters.onnx.metadata import describe
from darknetpy.converters.onnx.rules import RULES, Call, refusal_reason
from darknetpy.converters.onnx.verify import verify_file
from darknetpy.converters.report import Report
from darknetpy.data.transforms.resize import CANVAS
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.run_files import MAX_ONNX_MB, ONNX_FILE
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.graph.ops import BinaryConvolution
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.network.overview import OVERVIEW_SCOPE, Overview, overview_of
from darknetpy.network.tracing import Trace


def export(net: Network, folder: Path) -> Report:
    """Write model.onnx and verify it in ONNX Runtime. The file is removed if verification fails."""
    _check_exportable(net.model)
    path = folder / ONNX_FILE
    signature = _write(net, path)
    try:
        verification = verify_file(net, path)
    except BaseException as error:
        path.unlink()
        binary = [node.layer for node in net.model.graph.nodes if isinstance(node.op, BinaryConvolution)]
        if binary and isinstance(error, DarknetError):
            raise _refusal(net.model, binary[0], f"xnor=1 lets rounding errors flip signs, and {error}") from None
        raise
    notes = [f"{ONNX_FILE} (opset {OPSET}) {signature}"]
    if pixel_range := net.model.options.pixel_range:
        low, high = pixel_range
        notes.append(f"Scale images of more than 8 bits so that {low:g} is 0 and {high:g} is 1, as the metadata says")
    if net.model.is_detector and not net.names:
        notes.append("The metadata has no class names; --names FILE adds them")
    if any(getattr(head, "hierarchy", None) for head in net.model.detector_heads.values()):
        notes.append("The model scores every node of the class tree, whereas `detect` picks one node for each box")
    return Report(notes=notes, verification=verification)


def _check_exportable(model: Model) -> None:
    for node in model.graph.nodes:
        if reason := refusal_reason(node.op):
            raise _refusal(model, node.layer, reason)
    megabytes = 4 * sum(param.size for node in model.graph.nodes for param in node.params) // 10**6
    if megabytes > MAX_ONNX_MB:
        largest = max(model.graph.params(), key=lambda param: param.size)
        reason = f"the weights take {megabytes:,} MB, and the limit is {MAX_ONNX_MB:,}; shrink this layer, the largest"
        raise _refusal(model, largest.layer, reason)


def _refusal(model: Model, layer: int, reason: str) -> DarknetError:
    name = f"layer {layer} [{model.layers[layer].kind}]"
    return model.tracer.sources[layer].error(None, f"{name} cannot go to ONNX: {reason}")


def _write(net: Network, path: Path) -> str:
    """Write the file, and return a description of its input and outputs."""
    model, builder = net.model, Builder()
    x = builder.input("input", model.input_shape)
    if model.is_detector:
        found = _add_detector(net, model.single, x)
        if overview := overview_of(model, *model.input_shape[1:]):
            found = _with_overview(net, overview, x, found)
        builder.output("boxes", found.boxes, (found.predictions, 4))
        builder.output("scores", found.scores, (found.predictions, model.classes))
    else:
        y, shape = _add_layers(net, model.graph, x)[model.single.outputs[-1]], model.shapes[-1]
        builder.output("output", *((y.reshape(shape.size), [shape.size]) if model.has_flat_output else (y, shape)))
    result = builder.model
    result.producer_name, result.producer_version = "darknetpy", version("darknetpy")
    for key, value in describe(net).items():
        result.metadata_props.add(key=key, value=value)
    with atomic_write(path) as file:
        file.write(result.SerializeToString())
    first, *outputs = (
        f"{each.name} ({', '.join(str(side.dim_param or side.dim_value) for side in each.type.tensor_type.shape.dim)})"
        for each in (*result.graph.input, *result.graph.output)
    )
    return f"takes {first} and gives {' and '.join(outputs)}"


def _add_layers(net: Network, graph: Graph, x: Value, prefix: str = "") -> dict[Tensor, Value]:
    values = {graph.input: x}
    for node in graph.nodes:
        x.builder.scope = f"{prefix}{node.layer}_{net.model.layers[node.layer].kind}"
        inputs, shapes = [values[each] for each in node.inputs], [each.shape for each in node.inputs]
        call = Call(inputs, [net.store.read(param) for param in node.params], shapes, node.output.shape)
        values[node.output] = RULES[type(node.op)](node.op, call)
    return values


def _add_detector(net: Network, trace: Trace, x: Value, prefix: str = "") -> Decoded:
    values, parts = _add_layers(net, trace.graph, x, prefix), []
    for index, head in net.model.detector_heads.items():
        x.builder.scope, y = f"{prefix}{index}_{head.kind}", trace.outputs[index]
        decoded = DECODERS[type(head)](head, values[y], y.shape, trace.graph.input.shape[1:])
        parts.append(decoded._replace(scores=decoded.scores.pad((0, 0, 0), (0, 0, net.model.classes - head.classes))))
    x.builder.scope = f"{prefix}outputs"
    return Decoded.joined(parts)


def _with_overview(net: Network, overview: Overview, x: Value, whole: Decoded) -> Decoded:
    x.builder.scope, block = f"{OVERVIEW_SCOPE}input", (overview.factor,) * 2
    small = x.op("AveragePool", kernel_shape=block, strides=block)
    margins = x.integers(*(0,) * 6, *np.subtract(overview.size, overview.inner))
    found = _add_detector(net, net.model.trace(1, *overview.size), small.op("Pad", margins, CANVAS), OVERVIEW_SCOPE)
    boxes = found.boxes * overview.scale[None, None]
    counts = (boxes.slice(2, 2, 4) - overview.min_sides[None, None]).op("ReduceMax", axes=[2], keepdims=1).above(0)
    return Decoded.joined([whole, Decoded(boxes, found.scores * counts, found.predictions)])
