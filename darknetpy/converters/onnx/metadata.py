"""The metadata of an exported model, which tells a program how to preprocess an image and read the outputs."""

import json

from darknetpy import __version__
from darknetpy.converters.onnx.builder import ModelProto, helper
from darknetpy.data.contrast import BACKGROUNDS
from darknetpy.data.transforms.resize import canvas_of
from darknetpy.layers.heads.softmax import Softmax
from darknetpy.layers.net import ResizeMode
from darknetpy.network.inputs import reader_of
from darknetpy.network.network import Network

VERSION = 1
CHANNEL_ORDERS = {1: "gray", 3: "RGB"}


def describe(net: Network) -> dict[str, str]:
    """Return the metadata properties, each encoded as JSON."""
    model = net.model
    metadata: dict[str, object] = {"metadata_version": VERSION}
    if model.options.licence:
        metadata["license"] = model.options.licence
    if net.names:
        metadata["names"] = net.names
    if order := CHANNEL_ORDERS.get(model.input_shape.c):
        mode = model.resize_mode
        metadata |= {"channel_order": order, "scale": 1 / 255, "resize": mode.value}
        is_darknets = model.letter_box_style == "darknet"
        metadata["interpolation"] = "bilinear_align_corners" if is_darknets else "bilinear"
        if mode is ResizeMode.LETTERBOX:
            metadata["letterbox_fill"] = canvas_of(model.letter_box_style)
        if not is_darknets:
            metadata |= {"letterbox_style": model.letter_box_style, "pad_to": model.options.pad_to}
        reader = reader_of(model)
        reading = {
            "antialias_min_side": reader.min_side,
            "pixel_range": reader.pixel_range,
            "alpha_backgrounds": reader.blend_alpha and BACKGROUNDS,
        }
        metadata |= {key: value for key, value in reading.items() if value}
    if model.is_detector:
        *_, last = model.detector_heads.values()
        metadata["box_format"] = "cxcywh_fraction"
        metadata |= {"score_threshold": model.options.thresh, "nms_threshold": model.options.nms}
        if model.options.thresh_offsets:
            metadata["score_threshold_offsets"] = model.options.thresh_offsets
        if model.options.agnostic_nms:
            metadata["agnostic_nms_threshold"] = model.options.agnostic_nms
        if model.options.overview:
            metadata |= {"overview": model.options.overview, "overview_from": model.options.overview_from}
        metadata["nms"] = "iou_per_class" if last.distance_power is None else "diou_per_class"
        if last.distance_power is not None:
            metadata["nms_distance_power"] = last.distance_power
        tree = getattr(last, "hierarchy", None)
    else:
        tree = next((layer.hierarchy for layer in reversed(model.layers) if isinstance(layer, Softmax)), None)
    if tree:
        metadata["parents"] = tree.parents
    return {key: json.dumps(value) for key, value in metadata.items()}


def set_metadata(proto: ModelProto, metadata: dict[str, str]) -> None:
    proto.producer_name, proto.producer_version = "darknetpy", __version__
    helper.set_model_props(proto, metadata)
