"""Choosing the pretrained weights that fit a model."""

from collections.abc import Callable
from pathlib import Path

from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.cfg import Cfg
from darknetpy.formats.names import write_names
from darknetpy.network.model import Model
from darknetpy.zoo.architecture import bundled_model, differing_layers
from darknetpy.zoo.catalog import COCO_NAMES, DETECTORS, NONE, keyword_of
from darknetpy.zoo.download import fetch, locked_cache
from darknetpy.zoo.resnet import backbone_for


def weights_to_train_from(model: Model) -> Path:
    """Return the backbone that the cfg names, or else the weights of the detector with its layers and any classes."""
    return backbone_for(model) if model.options.pretrained != NONE else _fetch_detector(_detector_like(model))


def weights_file(model: Model, weights: Path) -> Path | None:
    """Return the file that `weights` stands for, which may be a keyword. None means random weights."""
    if not (keyword := keyword_of(weights)):
        return weights
    return None if keyword == NONE else weights_to_run(model)


def if_available(fetch_weights: Callable[[], Path], instead: str) -> Path | None:
    """Fetch the weights that a model's name only implies, for a job that can also be done without them."""
    try:
        return fetch_weights()
    except DarknetError as error:
        warn(f"{instead}, because the published weights cannot be used: {error}")
        return None


def weights_to_run(model: Model) -> Path:
    """Return the weights of the detector that has this model's layers, classes and anchors."""
    name = _detector_like(model)
    stock = bundled_model(name)
    for index, head in stock.detector_heads.items():
        for key in ("classes", "anchors", "mask"):
            if getattr(model.layers[index], key) != getattr(head, key):
                raise DarknetError(
                    f"{name}'s pretrained weights need {key}={stock.cfg.sections[index + 1].get(key)}; "
                    f"use the bundled {name}, or give the weights that you trained",
                    Location(model.cfg.path, model.cfg.sections[index + 1].line_of(key)),
                )
    return _fetch_detector(name)


def from_scratch_overrides(cfg: Cfg) -> dict[str, object]:
    """Return the overrides that make a cfg for fine-tuning train from random weights, which must not be frozen."""
    net, *layers = cfg.sections
    has_backbone = (net.get("pretrained") or NONE).lower() != NONE
    if not (has_backbone or any(layer.get("use_global_stats") for layer in layers)):
        return {}
    keys = ("stopbackward", "use_global_stats")
    unfrozen = {f"{index}.{key}": 0 for index, layer in enumerate(layers) for key in keys if layer.get(key)}
    return {"net.pretrained": NONE, **unfrozen} if has_backbone else {**unfrozen}


def _detector_like(model: Model) -> str:
    for name in DETECTORS:
        stock = bundled_model(name)
        sized_by_classes = {*stock.heads, *map(stock.prediction_layer, stock.heads)}
        has_same_kinds = [layer.kind for layer in model.layers] == [layer.kind for layer in stock.layers]
        if has_same_kinds and sized_by_classes.issuperset(differing_layers(model, stock)):
            return name
    backbone = model.options.pretrained
    cause = "no pretrained weights fit this net" if backbone == NONE else f"{backbone} is a backbone, only for training"
    raise DarknetError(f"{cause}; give a weights file, or use {' or '.join(DETECTORS)}", model.cfg.path)


def _fetch_detector(name: str) -> Path:
    weights = fetch(DETECTORS[name])
    if not (names := weights.with_suffix(".names")).is_file():  # every command looks for names beside the weights
        with locked_cache():
            write_names(names, COCO_NAMES)
    return weights
