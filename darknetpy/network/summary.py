"""The summary of a model that `darknetpy info` reports. Shapes are [channels, height, width]."""

from pathlib import Path
from typing import Any

from darknetpy.formats.cfg import Section
from darknetpy.formats.weights import open_weights
from darknetpy.network.memory import FLOAT_BYTES, parameter_count, training_bytes
from darknetpy.network.model import Model
from darknetpy.network.weights import match

MAX_SETTINGS_LENGTH = 24


def summarize(model: Model, weights: Path | None) -> dict[str, Any]:
    summary = {
        "input": list(model.input_shape),
        "classes": model.classes,
        "parameters": parameter_count(model),
        "flops": sum(model.flops),
        "weights_bytes": FLOAT_BYTES * parameter_count(model),
        "mini_batch": model.options.mini_batch,
        "training_bytes": training_bytes(model, model.options.mini_batch),
        "layers": [_layer(model, index) for index in range(len(model.layers))],
    }
    return summary if weights is None else {**summary, "weights": _weights(model, weights)}


def _layer(model: Model, index: int) -> dict[str, Any]:
    return {
        "type": model.layers[index].kind,
        "settings": _settings(model.cfg.sections[index + 1])[:MAX_SETTINGS_LENGTH],
        "output": list(model.shapes[index]),
        "parameters": sum(param.size for param in model.params[index]),
        "flops": model.flops[index],
        "output_bytes": FLOAT_BYTES * model.shapes[index].size,
    }


def _settings(section: Section) -> str:
    """Return the few settings that tell layers of one type apart at a glance, such as `3x3/2 leaky`."""
    size, stride = section.get("size"), section.get("stride")
    window = (f"{size}x{size}" if size else "") + (f"/{stride}" if stride not in (None, "1") else "")
    if section.name == "upsample":
        window = f"x{stride or 2}"
    sources = (section.get("layers") or section.get("from") or "").replace(" ", "")
    return " ".join(filter(None, (window, sources, section.get("activation"))))


def _weights(model: Model, path: Path) -> dict[str, Any]:
    file = open_weights(path)
    contents = match(model, file, partial=True)
    if contents.classes:
        match(model, file, partial=False)  # raises, with both sizes and the classes that would fit
    version = ".".join(map(str, file.header.version))
    return {"path": str(path), "layers": len(contents.layers), "version": version, "seen": file.header.seen}
