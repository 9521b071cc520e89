"""Verify an exported file by comparing its outputs in ONNX Runtime with those of the original net."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from darknetpy.converters.onnx.builder import ModelProto
from darknetpy.converters.onnx.heads import CLASSFIX_OBJECTNESS
from darknetpy.converters.report import Verification, verify_outputs
from darknetpy.extras import needing
from darknetpy.graph.ops import Activate, Activation, HeadActivation
from darknetpy.layers.heads.assign import by_anchor
from darknetpy.layers.heads.base import DetectorHead, Size
from darknetpy.layers.heads.hierarchy import path_probabilities
from darknetpy.layers.heads.region import CLASSES, OBJECTNESS, Region
from darknetpy.network.network import Network
from darknetpy.network.overview import overview_of

with needing("onnx", "exporting to ONNX"):
    import onnxruntime

TOLERANCE = 1e-3
# Errors are relative to at least this score: noise scores near 0, and ONNX Runtime's sigmoid is always off by 1e-7.
MIN_TOP_SCORE = 0.01
IMAGES = 2  # the graph was traced for one, so this also checks that the batch size is dynamic


def verify_graph(net: Network, proto: ModelProto) -> Verification:
    channels, height, width = net.model.input_shape
    if proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param:  # It takes smaller inputs, so try one.
        height = height - net.model.options.pad_to if height > net.model.options.pad_to else height
    x = np.random.default_rng(0).random((IMAGES, channels, height, width), np.float32)
    compared = "the boxes and scores" if net.model.is_detector else "the outputs"
    expected, found = own_outputs(net, x), run_file(proto.SerializeToString(), x)
    if height != net.model.input_shape.h:  # The graph gives fractions of the full size.
        found[0][..., 1::2] *= net.model.input_shape.h / height
    last = net.model.graph.nodes[-1].op
    if net.model.is_detector or isinstance(last, HeadActivation) or last == Activate(Activation.LOGISTIC):
        for outputs in (expected, found):
            outputs[-1] = np.append(outputs[-1], np.float32(MIN_TOP_SCORE))
    return verify_outputs(f"{compared} in ONNX Runtime", expected, found, TOLERANCE)


def run_file(graph: Path | bytes, x: np.ndarray) -> list[np.ndarray]:
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})


def own_outputs(net: Network, x: np.ndarray) -> list[np.ndarray]:
    """Return the outputs that the file should give, computed by the net's own forward pass and decoding."""
    model = net.model
    if not model.is_detector:
        return [net.forward(x)]
    boxes, scores = _one_view(net, x)
    if overview := overview_of(model, *x.shape[2:]):
        more_boxes, more_scores = _one_view(net, overview.of(x))
        more_boxes *= overview.scale
        return [
            np.hstack([boxes, more_boxes]),
            np.hstack([scores, more_scores * overview.counts(more_boxes)[..., None]]),
        ]
    return [boxes, scores]


def _one_view(net: Network, x: np.ndarray) -> list[np.ndarray]:
    model = net.model
    outputs = dict(zip(model.heads, net.run_heads(x), strict=True))
    boxes, scores = [], []
    for index, head in model.detector_heads.items():
        images = [_all_predictions(head, y[None], (x.shape[2], x.shape[3])) for y in outputs[index]]
        boxes.append(np.stack([image[0] for image in images]))
        scores.append(np.pad([image[1] for image in images], ((0, 0), (0, 0), (0, model.classes - head.classes))))
    return [np.concatenate(boxes, axis=1), np.concatenate(scores, axis=1)]


def _all_predictions(head: DetectorHead, y: np.ndarray, input_size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return all of one image's boxes and scores. Where `decode` would drop a box, its score is zeroed instead."""
    is_finite = np.isfinite(y).all()
    y = y.copy() if is_finite else np.zeros_like(y)
    if isinstance(head, Region):
        values = by_anchor(y, head.num)
        if head.hierarchy:
            classes = values[..., CLASSES]
            classes[...] = path_probabilities(head.hierarchy, classes.reshape(-1, head.classes)).reshape(classes.shape)
        if head.classfix == -1:
            values[..., OBJECTNESS] *= values[..., OBJECTNESS] > CLASSFIX_OBJECTNESS
        head = replace(head, hierarchy=None, classfix=0)
    found = head.decode(y, input_size, -np.inf)
    return found.box[:: head.classes].copy(), found.score.reshape(-1, head.classes) * (1 if is_finite else np.nan)
