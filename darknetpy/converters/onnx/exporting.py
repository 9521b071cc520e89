"""Export a network to model.onnx."""

from pathlib import Path

import numpy as np

from darknetpy.converters.onnx.builder import BATCH, OPSET, Builder, ModelProto, Value
from darknetpy.converters.onnx.heads import DECODERS, Decoded
from darknetpy.converters.onnx.metadata import describe, set_metadata
from darknetpy.converters.onnx.rules import RULES, Call, refusal_reason
from darknetpy.converters.onnx.verify import verify_graph
from darknetpy.converters.onnx.wrappers import as_yolov8, with_nms
from darknetpy.converters.onnx_form import PLAIN, OnnxForm
from darknetpy.converters.report import Report
from darknetpy.data.images import check_channels
from darknetpy.data.transforms.resize import CANVAS
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.run_files import MAX_ONNX_MB, ONNX_FILE
from darknetpy.graph import ops
from darknetpy.graph.graph import Graph, Tensor
from darknetpy.layers.net import ResizeMode
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.network.overview import OVERVIEW_SCOPE, Overview, overview_of
from darknetpy.network.tracing import Trace
from darknetpy.zoo.onnx.core import INPUT

# The rules of these operations hold the size of their input.
_SIZED = (
    *(ops.Permute, ops.Reshape, ops.Crop, ops.Constant, ops.Overlay, ops.DepthMax, ops.Softmax),
    *(ops.ResponseNorm, ops.LocalResponse, ops.Local, ops.Dense),
)


def export(net: Network, folder: Path, form: OnnxForm = PLAIN, threads: int | None = None) -> Report:
    """Write model.onnx. Its plain graph is first verified in ONNX Runtime."""
    model, notes = net.model, list[str]()
    _check_exportable(model, form)
    result = _plain_graph(net, takes_smaller_inputs=form.nms and _can_be_padded_less(model))
    try:
        verification = verify_graph(net, result)
    except DarknetError as error:
        if binary := [node.layer for node in model.graph.nodes if isinstance(node.op, ops.BinaryConvolution)]:
            raise _refusal(model, binary[0], f"xnor=1 lets rounding errors flip signs, and {error}") from None
        raise
    if form.nms or form.layout or form.int8:
        verification = verification._replace(compared=f"{verification.compared}, of the plain float32 graph,")
    if form.int8:
        from darknetpy.converters.onnx.int8 import quantise

        result, notes = quantise(net, result, form.int8, threads)
    if form.nms:
        result = with_nms(model, result)
        if model.options.pad_to and not _can_be_padded_less(model):
            notes.append("The graph pads each image to the full input size, so scores differ a little from detect's")
    elif form.layout:
        result = as_yolov8(model, result, net.names)
        notes += _notes_for_clients(model)
    with atomic_write(folder / ONNX_FILE) as file:
        file.write(result.SerializeToString())
    notes.insert(0, f"{ONNX_FILE} (opset {OPSET}) {_signature(result)}")
    if pixel_range := net.model.options.pixel_range:
        low, high = pixel_range
        notes.append(f"Scale images of more than 8 bits so that {low:g} is 0 and {high:g} is 1, as the metadata says")
    if net.model.is_detector and not net.names:
        notes.append("The metadata has no class names; --names FILE adds them")
    if _has_class_tree(model):
        notes.append("The model scores every node of the class tree, whereas `detect` picks one node for each box")
    return Report(notes=notes, verification=verification)


def _notes_for_clients(model: Model) -> list[str]:
    options = model.options
    notes = [f"Give the client a score threshold of {options.thresh:g} and an IoU limit of {options.nms or 1:g}"]
    if options.thresh_offsets:
        notes.append("Some classes have thresholds of their own, which such a client does not apply")
    if model.resize_mode is not ResizeMode.LETTERBOX:
        notes.append("The model learned from stretched images, so a client that letterboxes them gets other scores")
    return notes


def _can_be_padded_less(model: Model) -> bool:
    is_sized = model.options.overview or any(isinstance(node.op, _SIZED) for node in model.graph.nodes)
    return bool(model.options.pad_to) and model.resize_mode is ResizeMode.LETTERBOX and not is_sized


def _check_exportable(model: Model, form: OnnxForm) -> None:
    if (form.nms or form.layout) and not model.is_detector:
        raise DarknetError("a classifier finds no boxes; leave out --nms and --layout", model.cfg.path)
    if form.nms or form.layout or form.int8:
        check_channels(model.input_shape.c)
    if (form.nms or form.layout or form.int8) and _has_class_tree(model):
        raise DarknetError(
            "a class tree is exported only plainly; leave out --nms, --layout and --int8", model.cfg.path
        )
    for node in model.graph.nodes:
        if reason := refusal_reason(node.op):
            raise _refusal(model, node.layer, reason)
    megabytes = 4 * sum(param.size for node in model.graph.nodes for param in node.params) // 10**6
    if megabytes > MAX_ONNX_MB:
        largest = max(model.graph.params(), key=lambda param: param.size)
        reason = f"the weights take {megabytes:,} MB, and the limit is {MAX_ONNX_MB:,}; shrink this layer, the largest"
        raise _refusal(model, largest.layer, reason)


def _has_class_tree(model: Model) -> bool:
    return any(getattr(head, "hierarchy", None) for head in model.detector_heads.values())


def _refusal(model: Model, layer: int, reason: str) -> DarknetError:
    name = f"layer {layer} [{model.layers[layer].kind}]"
    return model.tracer.sources[layer].error(None, f"{name} cannot go to ONNX: {reason}")


def _plain_graph(net: Network, takes_smaller_inputs: bool) -> ModelProto:
    model, builder = net.model, Builder(takes_smaller_inputs)
    sides = ("height", "width") if takes_smaller_inputs else model.input_shape[1:]
    x = builder.input(INPUT, (BATCH, model.input_shape.c, *sides))
    if model.is_detector:
        found = _add_detector(net, model.single, x)
        if overview := overview_of(model, *model.input_shape[1:]):
            found = _with_overview(net, overview, x, found)
        builder.scope, predictions = "outputs", "predictions" if takes_smaller_inputs else found.predictions
        builder.output("boxes", found.boxes, (BATCH, predictions, 4))
        builder.output("scores", found.scores, (BATCH, predictions, model.classes))
    else:
        y, shape = _add_layers(net, model.graph, x)[model.single.outputs[-1]], model.shapes[-1]
        y, lengths = (y.reshape(shape.size), [shape.size]) if model.has_flat_output else (y, list(shape))
        builder.output("output", y, (BATCH, *lengths))
    set_metadata(builder.model, describe(net))
    return builder.model


def _signature(result: ModelProto) -> str:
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
        with net.lock:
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
    # OpenCV 4 can pad only with zeros.
    padded = (small - CANVAS).pad((0,) * 4, (0, 0, *np.subtract(overview.size, overview.inner))) + CANVAS
    found = _add_detector(net, net.model.trace(1, *overview.size), padded, OVERVIEW_SCOPE)
    boxes = found.boxes * overview.scale[None, None]
    counts = (boxes.slice(2, 2, 4) - overview.min_sides[None, None]).op("ReduceMax", axes=[2], keepdims=1).above(0)
    return Decoded.joined([whole, Decoded(boxes, found.scores * counts, found.predictions)])
