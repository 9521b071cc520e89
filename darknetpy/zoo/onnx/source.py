"""Reading an ONNX file safely, and running it once in ONNX Runtime."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError
from darknetpy.extras import needing
from darknetpy.formats.files import check_signature
from darknetpy.formats.signatures import START_BYTES
from darknetpy.network.overview import OVERVIEW_SCOPE
from darknetpy.zoo.onnx.core import unwrap

with needing("onnx", "reading an ONNX model"):
    import onnx
    import onnxruntime
    from google.protobuf.message import DecodeError
    from onnx import TensorProto, external_data_helper, helper, numpy_helper

MAX_NODES = 50_000
MIN_OPSET = 11
EXPORT_AGAIN = "export the model again"

Node: TypeAlias = onnx.NodeProto


class Source:
    """A model in float32, whose nodes are in an order in which they can run."""

    def __init__(self, path: Path, content: bytes, licence: str = "", keeps_overview: bool = False) -> None:
        self.path = path
        try:
            self.model = onnx.load_model_from_string(content)
        except DecodeError:
            self.model = onnx.ModelProto()
        graph = self.model.graph
        if not (graph.node and graph.output):
            check_signature(path, content[:START_BYTES], "an ONNX model")
            raise DarknetError("this is not a whole ONNX model; export or download it again", path)
        self.opset = next((each.version for each in self.model.opset_import if each.domain in ("", "ai.onnx")), 0)
        if self.opset < MIN_OPSET:
            raise DarknetError(f"opset {self.opset} is too old; {EXPORT_AGAIN} with opset {MIN_OPSET} or later", path)
        if len(graph.node) > MAX_NODES:
            raise DarknetError(f"the graph has {len(graph.node):,} nodes, and the limit is {MAX_NODES:,}", path)
        self.metadata = {each.key: each.value for each in self.model.metadata_props}
        self.is_ours = "metadata_version" in self.metadata
        if self.is_ours:
            unwrap(self.model, 1 if self.metadata.get("channel_order") == '"gray"' else 3)
        if self.is_ours and not keeps_overview:
            self._drop_overview()
        self.nodes: list[Node] = list(graph.node)
        self.licence = licence  # if the file is from the catalog
        tensors = [*graph.initializer, *(key.t for node in self.nodes for key in node.attribute if key.HasField("t"))]
        self.has_external_data = any(map(external_data_helper.uses_external_data, tensors))
        for tensor in tensors:
            self._load(tensor)
        self._widen_types()
        self.constants = {each.name: self._array(each) for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in self.constants]
        if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
            raise DarknetError("the graph must take one input, a batch of images in NCHW order", path)
        self.input = inputs[0]
        self._check_order()

    def error(self, node: Node, message: str) -> DarknetError:
        return DarknetError(f"node {quote(node.name or node.output[0])} ({quote(node.op_type)}): {message}", self.path)

    def run(self, x: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return the values of these tensors."""
        wanted, outputs = list(dict.fromkeys(names)), self.model.graph.output
        del outputs[:]
        outputs.extend(onnx.ValueInfoProto(name=name) for name in wanted)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])
            return dict(zip(wanted, session.run(wanted, {self.input.name: x}), strict=True))
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise DarknetError(f"ONNX Runtime cannot run this model: {str(error)[:300]}", self.path) from None

    def _drop_overview(self) -> None:
        """It repeats the net, and the keys in the metadata bring it back. Its last nodes append it to the outputs."""
        nodes = self.model.graph.node
        dropped = [number for number, node in enumerate(nodes) if node.name.startswith(OVERVIEW_SCOPE)]
        first_inputs = {
            name: next(iter(nodes[number].input), "") for number in dropped for name in nodes[number].output
        }
        for number in reversed(dropped):
            del nodes[number]
        for node in nodes:
            node.input[:] = [first_inputs.get(name, name) for name in node.input]

    def _load(self, tensor: TensorProto) -> None:
        if external_data_helper.uses_external_data(tensor):
            folder, name = (
                self.path.absolute().parent,
                next((e.value for e in tensor.external_data if e.key == "location"), ""),
            )
            try:
                if not (folder / name).resolve().is_relative_to(folder.resolve()):
                    raise ValueError("it lies outside the model's folder")
                external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            except (OSError, ValueError, onnx.checker.ValidationError) as error:
                message = (
                    f"cannot read its weights from {quote(name)} ({str(error)[:200]}); put the whole file beside it"
                )
                raise DarknetError(message, self.path) from None
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(self._array(tensor).astype(np.float32), tensor.name))

    def _array(self, tensor: TensorProto) -> np.ndarray:
        try:
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            raise DarknetError(f"the tensor {quote(tensor.name)} is damaged; {EXPORT_AGAIN}", self.path) from None

    def _widen_types(self) -> None:
        graph = self.model.graph
        del graph.value_info[:]
        for value in graph.input:
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for key in (key for node in self.nodes if node.op_type == "Cast" for key in node.attribute):
            if key.name == "to" and key.i == TensorProto.FLOAT16:
                key.i = TensorProto.FLOAT

    def _check_order(self) -> None:
        """ONNX asks for sorted nodes, but float16 converters put their casts last. A cycle cannot be sorted."""
        known, ordered, waiting = {"", self.input.name, *self.constants}, [], dict[str, list[Node]]()
        pending = self.nodes[::-1]
        while pending:
            node = pending.pop()
            if not node.output:
                raise DarknetError(f"a node has no output; {EXPORT_AGAIN}", self.path)
            if missing := next((name for name in node.input if name not in known), None):
                waiting.setdefault(missing, []).append(node)
                continue
            ordered.append(node)
            known.update(node.output)
            pending += [other for name in node.output for other in waiting.pop(name, [])]
        for name, (node, *_) in waiting.items():
            raise self.error(node, f"it reads {quote(name)}, which is missing or part of a cycle; {EXPORT_AGAIN}")
        self.nodes = ordered


def attributes(node: Node) -> dict[str, Any]:
    return {key.name: helper.get_attribute_value(key) for key in node.attribute}
