"""Quantises an export to 8 bits with ONNX Runtime's tools, and scores it before and after."""

import hashlib
import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from darknetpy.converters.onnx.builder import ModelProto
from darknetpy.converters.onnx.metadata import set_metadata
from darknetpy.data.datasets.sample import Sample
from darknetpy.errors import log
from darknetpy.evaluation.comparison import Contender, open_comparison
from darknetpy.extras import needing
from darknetpy.inference.runtime_net import CFG_KEY, RuntimeNet
from darknetpy.network.inputs import preprocess
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.network.overview import OVERVIEW_SCOPE
from darknetpy.zoo.onnx.core import INPUT, rename

with needing("onnx", "quantising"):
    import onnx
    import onnxruntime
    from onnxruntime import quantization

CALIBRATION_IMAGES = 50
MAX_LOSS, MIN_TELLING_SCORE = 0.01, 0.1
# The first layers have few weights, and suffer most from rounding. They stay in float32 up to the first of these
# strides that keeps the score.
EXACT_STRIDES = (4, 8, 16)


class _Images(quantization.CalibrationDataReader):
    def __init__(self, model: Model, samples: Sequence[Sample]) -> None:
        self._model, self._samples = model, iter(samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (sample := next(self._samples, None)) is None:
            return None
        preprocess(self._model, sample.source, (x := np.empty((1, *self._model.input_shape), np.float32))[0])
        return {INPUT: x}


def quantise(net: Network, core: ModelProto, data: Path, threads: int | None) -> tuple[ModelProto, list[str]]:
    """Return the quantised graph, and lines that compare it with the given one."""
    before = RuntimeNet(net.model, core, net.names, threads)
    before.run_folder = net.run_folder
    contest = open_comparison([Contender("the model", before, core.ByteSize())], data)
    images = [sample for sample in contest.dataset.splits.get("train", contest.samples) if not sample.facts.error]
    images = images[:: max(len(images) // CALIBRATION_IMAGES, 1)][:CALIBRATION_IMAGES]
    log.info(f"Calibrating on {len(images)} images")
    trials = []
    for first_layer in dict.fromkeys(_first_layer_past(net.model, stride) for stride in EXACT_STRIDES):
        result = _quantised(net.model, core, _Images(net.model, images), first_layer)
        after = Contender("int8", RuntimeNet(net.model, result, net.names, threads), result.ByteSize())
        rows = contest.run([Contender("float32", before, core.ByteSize()), after]).models
        old, new = (next(iter(row.scores.values())) for row in rows)
        trials.append((old - new, first_layer, result, rows))
        if old - new <= MAX_LOSS:
            break
        log.info(f"With 8 bits from layer {first_layer} on, the score falls by {old - new:.3f}")
    loss, first_layer, result, rows = min(trials, key=lambda trial: trial[0])
    metadata = {each.key: each.value for each in core.metadata_props}
    set_metadata(result, metadata | {CFG_KEY: json.dumps(before.model.cfg.text())})
    notes = [
        f"The layers from {first_layer} to the last before the outputs have 8 bits. On {len(contest.samples)} images:"
    ]
    for row in rows:
        scores = ", ".join(f"{metric} {score:.3f}" for metric, score in row.scores.items())
        notes.append(f"  {row.model}: {scores}; {row.megabytes:.1f} MB, {row.milliseconds:.1f} ms in ONNX Runtime")
    if loss > MAX_LOSS:
        notes.append(f"int8 loses {loss:.3f}; if that is too much, leave out --int8")
    elif old < MIN_TELLING_SCORE:
        notes.append("The model scores too low here to show what int8 loses; give the kind of images that it knows")
    return result, notes


def _first_layer_past(model: Model, stride: int) -> int:
    return next((index for index, shape in enumerate(model.shapes) if shape.w < model.input_shape.w // stride), 0)


def _quantised(model: Model, core: ModelProto, images: _Images, first_layer: int) -> ModelProto:
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        fused, result = Path(folder, "fused.onnx"), Path(folder, "int8.onnx")
        options = onnxruntime.SessionOptions()  # Batch norm and the biases must be in the convolutions first.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(fused), 4
        onnxruntime.InferenceSession(core.SerializeToString(), options, ["CPUExecutionProvider"])
        exact = _exact_layers(model) | set(range(first_layer))
        quantization.quantize_static(
            fused,
            result,
            images,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,  # With signed weights, the sums overflow on x86 without VNNI.
            nodes_to_exclude=[node.name for node in onnx.load(fused).graph.node if _layer_of(node.name) in exact],
        )
        quantised = onnx.load(result)
    _share_equal_constants(quantised)
    del quantised.opset_import[:], quantised.graph.value_info[:]
    quantised.opset_import.extend(core.opset_import)  # ONNX Runtime lists its own domains, though no node uses them.
    return quantised


def _exact_layers(model: Model) -> set[int | None]:
    """Boxes need more than 8 bits, so the heads, their decoding and the layers that feed them stay in float32."""
    exact: set[int | None] = {None}
    pending = [model.single.outputs[index] for index in model.heads] or [model.single.outputs[-1]]
    makers = {node.output: node for node in model.graph.nodes}
    while pending:
        if node := makers.get(pending.pop()):
            exact.add(node.layer)
            pending += [] if model.params[node.layer] else node.inputs
    return exact | set(model.heads)


def _layer_of(name: str) -> int | None:
    number = name.removeprefix(OVERVIEW_SCOPE).partition("_")[0]
    return int(number) if number.isdecimal() else None


def _share_equal_constants(proto: ModelProto) -> None:
    """The overview uses the same weights, which the tools have copied."""
    graph, first, copies = proto.graph, dict[object, str](), {}
    for each in graph.initializer:
        array = onnx.numpy_helper.to_array(each)
        copies[each.name] = first.setdefault(
            (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()), each.name
        )
    rename(graph.node, copies)
    for number in reversed([number for number, each in enumerate(graph.initializer) if copies[each.name] != each.name]):
        del graph.initializer[number]


@contextmanager
def _without_advice() -> Iterator[None]:
    """The tools log to the root logger, which would give it a handler, and so print each of our messages twice."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
