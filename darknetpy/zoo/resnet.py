"""Turning timm's ResNet-18 into a Darknet backbone file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, Location, warn
from darknetpy.formats.weights import VALUE, Header, write_weights
from darknetpy.network.model import Model
from darknetpy.zoo.architecture import bundled_model, differing_layers
from darknetpy.zoo.catalog import BACKBONES
from darknetpy.zoo.download import fetch, locked_cache, models_folder

NAME = "resnet18"
REFERENCE_CFG = "resnet18-classifier"  # its first LAYERS layers are the backbone
LAYERS = 32
TIMM_NORM_NAMES = {
    "biases": "bias",
    "scales": "weight",
    "rolling_mean": "running_mean",
    "rolling_variance": "running_var",
}


def backbone_for(model: Model) -> Path:
    """Return a weights file for as many of the model's first layers as are the same as ResNet-18's."""
    reference, cfg = bundled_model(REFERENCE_CFG), model.cfg
    where = Location(cfg.path, cfg.sections[0].line_of("pretrained"))
    if not (shared := min([*differing_layers(model, reference), LAYERS])):
        raise DarknetError(
            f"pretrained={NAME} fits no layer of this net, which must start with channels=3 and a 7x7 convolution; "
            f"copy the first layers of {reference.cfg.path}, or give --weights none",
            where,
        )
    for key in ("input_scale", "input_shift"):
        if not np.allclose(getattr(model.options, key), getattr(reference.options, key), rtol=0.03):
            warn(f"{NAME} was trained on normalized images; set {key}={reference.cfg.sections[0].get(key)}", where)
    layers = [params for params in reference.params[:shared] if params]
    path = models_folder() / f"{NAME}.conv.{shared}"
    size = Header().size + VALUE.itemsize * sum(param.size for params in layers for param in params)
    if not (path.is_file() and path.stat().st_size == size):
        from safetensors.numpy import load_file

        tensors = load_file(fetch(BACKBONES[NAME]))
        names = [
            f"{conv}.weight" if param.name == "weights" else f"{norm}.{TIMM_NORM_NAMES[param.name]}"
            for params, (conv, norm) in zip(layers, _timm_modules(), strict=False)
            for param in params
        ]
        with locked_cache():
            write_weights(path, Header(), (tensors[name] for name in names))
    return path


def _timm_modules() -> Iterator[tuple[str, str]]:
    """Yield timm's names for each convolution and its batch norm, in the order of our layers."""
    yield "conv1", "bn1"
    for stage in (1, 2, 3, 4):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            if stage > 1 and block.endswith(".0"):
                yield f"{block}.downsample.0", f"{block}.downsample.1"
            yield f"{block}.conv1", f"{block}.bn1"
            yield f"{block}.conv2", f"{block}.bn2"
