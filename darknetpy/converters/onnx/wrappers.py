"""Other inputs and outputs around a detector's plain graph: `--nms` and `--layout yolov8`."""

import json
from collections.abc import Sequence
from math import gcd

import numpy as np

from darknetpy.converters.onnx.builder import BYTE, INTEGER, Builder, ModelProto, concatenate
from darknetpy.converters.onnx.metadata import set_metadata
from darknetpy.converters.onnx.nms import select
from darknetpy.converters.onnx.resizing import GREY_WEIGHTS, resize
from darknetpy.network.model import Model
from darknetpy.zoo.onnx.core import WRAPPER_SCOPE

USUAL_STRIDE = 32
DETECTIONS = "detections"


def with_nms(model: Model, core: ModelProto) -> ModelProto:
    """Return a graph that takes an image, and gives the detections as corners in its pixels."""
    builder, is_padded_less = Builder(), bool(core.graph.input[0].type.tensor_type.shape.dim[2].dim_param)
    builder.scope = f"{WRAPPER_SCOPE}resize"
    x, size, inner, origin = resize(model, builder.input("image", ("height", "width", 3), BYTE), is_padded_less)
    boxes, scores = builder.include(core, x)
    builder.scope = f"{WRAPPER_SCOPE}nms"
    boxes = boxes.reshape(4) * np.tile(model.input_shape[:0:-1], 2)
    boxes = concatenate([(boxes.slice(1, 0, 2) - origin) / inner, boxes.slice(1, 2, 4) / inner], axis=1)
    found = select(model, boxes, scores.reshape(model.classes))
    centres, halves = found.boxes.slice(1, 0, 2) * size, found.boxes.slice(1, 2, 4) * size * 0.5
    low = (centres - halves).op("Min", size - 1).op("Max", 0)
    high = (centres + halves).op("Max", low + 1).op("Min", size)
    builder.output("boxes", concatenate([low, high], axis=1), (DETECTIONS, 4))
    builder.output("scores", found.scores, (DETECTIONS,))
    builder.output("classes", found.classes, (DETECTIONS,), INTEGER)
    return _described(builder.model, core, model, box_format='"xyxy_pixels"')


def as_yolov8(model: Model, core: ModelProto, names: Sequence[str]) -> ModelProto:
    """Return a graph with the input, the output and the metadata of a YOLOv8 that Ultralytics exported."""
    builder, (channels, height, width) = Builder(), model.input_shape
    builder.scope = f"{WRAPPER_SCOPE}yolov8"
    x = builder.input("images", (1, 3, height, width))  # Clients take a batch of any size to mean any image size too.
    boxes, scores = builder.include(core, x if channels == 3 else (x * GREY_WEIGHTS[None, ..., None]).sum(1))
    output = concatenate([boxes * np.array([[[width, height] * 2]]), scores], axis=2).transpose(0, 2, 1)
    predictions = core.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    builder.output("output0", output, (1, 4 + model.classes, predictions))
    return _described(
        builder.model,
        core,
        model,
        box_format='"cxcywh_pixels"',
        names=ascii(dict(enumerate(names or map(str, range(model.classes))))),
        task="detect",
        stride=str(gcd(height, width, USUAL_STRIDE)),
        batch="1",
        channels="3",
    )


def _described(result: ModelProto, core: ModelProto, model: Model, **metadata: str) -> ModelProto:
    own = {each.key: each.value for each in core.metadata_props}
    set_metadata(result, own | {"imgsz": json.dumps(model.input_shape[1:])} | metadata)
    return result
