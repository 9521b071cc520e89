"""What a graph does not say: its class names and how it wants its images. Its metadata or its family does."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from darknetpy.errors import DarknetError
from darknetpy.formats.labels.ground_truth import class_name
from darknetpy.zoo.catalog import COCO_NAMES
from darknetpy.zoo.onnx.heads import Level
from darknetpy.zoo.onnx.source import Source

DEFAULT_SIDE = 640
MAX_INPUT_VALUES = 1 << 27
MAX_METADATA = 1 << 22  # characters of one value

_SOLVER = {"recipe": "finetune", "batch": 8, "subdivisions": 1, "max_batches": 2500, "precision": "mixed", "adam": 1}
_SOLVER |= {"B2": 0.99, "eps": 1e-8, "muon": 1, "learning_rate": 0.0003, "decay": 0}
_SOLVER |= {"burn_in": 40, "power": 1, "policy": "sgdr"}
_COLOURS = {"hue": 0.03, "saturation": 1.5, "exposure": 1.4}
CLASS_LAYER = {"learning_rate": 16}  # New classes have the most to learn, and the rest should forget little.
_PLACEMENT = {"jitter": 0.1, "resize": 1.4}
# A graph holds no loss. These are close to what each head's makers train it with.
_ANCHOR_LOSS = {"iou_loss": "ciou", "iou_normalizer": 0.07, "iou_thresh": 0.2, "ignore_thresh": 0.7, "max_delta": 5}
_LOSSES: dict[str, Mapping[str, object]] = {
    "anchor_free": {"focal_power": 0},
    "yolo": _ANCHOR_LOSS,
    "region": {"bias_match": 1, "rescore": 1, "object_scale": 5, "thresh": 0.6},
    "detection": {"rescore": 1, "coord_scale": 5, "noobject_scale": 0.5},
}


def stated(source: Source, key: str) -> Any:
    """Return a value of the metadata, which we write as JSON and Ultralytics as Python's literals, or else None."""
    text = source.metadata.get(key, "")[:MAX_METADATA]
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text or None


def input_shape(source: Source) -> tuple[int, ...]:
    sides, size = [side.dim_value for side in source.input.type.tensor_type.shape.dim], stated(source, "imgsz")
    is_size = isinstance(size, list) and len(size) == 2 and all(isinstance(side, int) for side in size)
    defaults = 1, 3, *(size if is_size else [DEFAULT_SIDE] * 2)
    batch, channels, height, width = (side if side > 0 else other for side, other in zip(sides, defaults, strict=True))
    if channels not in (1, 3):
        raise DarknetError(f"the input is {sides}; export the model with 1 or 3 channels in NCHW order", source.path)
    if not 0 < batch * channels * height * width <= MAX_INPUT_VALUES or min(height, width) < 1:
        raise DarknetError(f"the input has over {MAX_INPUT_VALUES:,} values; export it smaller", source.path)
    return batch, channels, height, width


def is_yolox(source: Source, levels: Sequence[Level]) -> bool:
    """YOLOX takes BGR pixels from 0 to 255. Our export of one has taken that into the graph."""
    return any(level.keys.get("objectness") for level in levels) and not source.is_ours


def class_names(source: Source, levels: Sequence[Level], classes: int) -> Sequence[str]:
    names = stated(source, "names")
    if isinstance(names, dict):
        names = [names.get(number, names.get(str(number), number)) for number in range(len(names))]
    if isinstance(names, list) and len(names) == classes:
        return [class_name(str(name)) or str(number) for number, name in enumerate(names)]
    return COCO_NAMES if is_yolox(source, levels) and classes == len(COCO_NAMES) else ()


def net_keys(source: Source, levels: Sequence[Level], operators: set[str]) -> dict[str, object]:
    """Return the keys for running and fine-tuning the net. `operators` are those of its tail."""
    keys: dict[str, object]
    if source.is_ours:
        keys = _exported_keys(source)
    elif is_yolox(source, levels):
        keys = {"letter_box": 1, "letter_box_style": "corner", "agnostic_nms": 0.45}
    elif levels:
        is_end_to_end = "TopK" in operators and "NonMaxSuppression" not in operators
        keys = {"letter_box": 1, "letter_box_style": "centre", "pad_to": "stride", "agnostic_nms": 1}
        keys["nms"] = 0 if is_end_to_end else 0.7 if levels[0].kind == "anchor_free" else 0.45
    else:
        keys = {"antialias": 1}
    if licence := stated(source, "license") or source.licence:
        keys["licence"] = re.sub(r"[^\w.,:/()+-]+", " ", str(licence))[:200].strip()
    crops = {"train_crop": 192, "grow_from": 0.7}
    if not levels:
        return keys | _SOLVER | _COLOURS | {"batch": 16, "flip": 0}
    return keys | _SOLVER | _COLOURS | (crops if levels[0].kind != "detection" else {})


def head_keys(source: Source, level: Level) -> dict[str, object]:
    keys = {**level.keys, **_LOSSES.get(level.kind, {}), **_PLACEMENT}
    power = stated(source, "nms_distance_power")
    return keys | ({"nms_kind": "diounms", "beta_nms": power} if isinstance(power, float) else {})


def _exported_keys(source: Source) -> dict[str, object]:
    words = {"letterbox_style": "letter_box_style"}
    numbers = {"score_threshold": "thresh", "nms_threshold": "nms", "agnostic_nms_threshold": "agnostic_nms"}
    numbers["score_threshold_offsets"] = "thresh_offsets"
    numbers |= {key: key for key in ("pad_to", "pixel_range", "overview", "overview_from")}
    flags = {"antialias_min_side": "antialias", "alpha_backgrounds": "blend_alpha"}
    keys: dict[str, object] = {key: 1 for name, key in flags.items() if stated(source, name)}
    for name, key in (words | numbers).items():
        if re.fullmatch(r"[-+.,\w\[\] ]+", str(value := stated(source, name))) and value is not None:
            keys[key] = value
    return keys | ({"letter_box": 1} if stated(source, "resize") == "letterbox" else {})
