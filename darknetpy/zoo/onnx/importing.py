"""Imports an ONNX model: read, run, translate, write, and verify against the run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.cfg import parse_cfg
from darknetpy.formats.linked_cfg import cfg_text
from darknetpy.formats.names import write_names
from darknetpy.formats.run_files import CFG_FILE, CONVERTED_WEIGHTS, NAMES_FILE
from darknetpy.formats.weights import Header, write_weights
from darknetpy.network.agreement import relative_difference
from darknetpy.network.model import Model, build_model
from darknetpy.network.network import Network
from darknetpy.zoo.onnx import family
from darknetpy.zoo.onnx.heads import Level, find_levels
from darknetpy.zoo.onnx.outline import outline_of
from darknetpy.zoo.onnx.parts import Part, add_batch_norm, freeze_stem, fuse, in_order, sections_of
from darknetpy.zoo.onnx.source import Source
from darknetpy.zoo.onnx.translation import SOFTPLUS, Translation, check_operators

TOLERANCE = 1e-3
ROUNDING = 1e-5  # about what the order of its sums changes in a layer's output


class Imported(NamedTuple):
    difference: float  # the largest from ONNX Runtime's outputs, relative to the largest output
    notes: list[str]


def import_model(source: Source, folder: Path) -> Imported:
    """Write model.cfg, model.weights and, if the names are known, model.names."""
    outline, shape = outline_of(source), family.input_shape(source)
    check_operators(source, outline)
    image = _like_a_photo(*shape[1:])
    wanted = [*outline.ends, *outline.fixed, *outline.tail_outputs]
    run = source.run(image.repeat(shape[0], axis=0), wanted)
    levels = find_levels(source, outline, run, shape[:1:-1]) if outline.is_detector else []
    constants = source.constants | {name: run[name] for name in outline.fixed}
    is_yolox = family.is_yolox(source, levels)
    translation = Translation(source, outline, constants, shape, is_yolox, {})
    if translation.wanted_orders:
        translation = Translation(source, outline, constants, shape, is_yolox, translation.wanted_orders)
    outputs = dict(zip(outline.ends, translation.ends, strict=True))
    ends = [_head(source, level, outputs) for level in levels] or [_with_softmax(*translation.ends)]
    fuse(ends)
    predictions = translation.ends if levels else [part for part in in_order(ends) if "weights" in part.arrays][-1:]
    add_batch_norm(ends, predictions)
    for part in [end.input for end in ends if end.input] if levels else predictions:
        part.keys |= family.CLASS_LAYER

    net = dict(zip(("width", "height", "channels"), shape[:0:-1], strict=True)) | _input_scaling(ends)
    net |= {"input_padding": translation.input_padding} if translation.input_padding else {}
    net |= family.net_keys(source, levels, {node.op_type for node in outline.tail})
    net |= {"nms": round(constants[outline.nms_iou].item(), 6)} if outline.nms_iou else {}
    if net.get("pad_to") == "stride":
        net["pad_to"] = max(shape[3] // end.shape.w for end in ends)
    sections = sections_of(ends)
    freeze_stem(sections, shape[3])
    if translation.wanted_orders or any(part.keys.get("activation") == SOFTPLUS for part in sections):
        raise DarknetError("its attention or its Softplus has a form that no section has", source.path)
    text = f"# Imported from {source.path.name!a}, with settings for fine-tuning.\n\n{cfg_text(net, sections)}"
    model, weights = _build(text, source.path), folder / CONVERTED_WEIGHTS
    pairs = zip(sections, model.params, strict=True)
    write_weights(weights, Header(), (part.arrays[param.name] for part, params in pairs for param in params))
    x = image[:, ::-1] / 255 if is_yolox else image
    difference = _verify(model, weights, x, {sections.index(outputs[name]): run[name][:1] for name in outputs})
    if not (difference <= TOLERANCE or difference <= _sensitivity(source, image, shape[0], outline.ends, run) < np.inf):
        cause = f"the imported net differs from ONNX Runtime's by {difference:.2g} of its largest output"
        raise DarknetError(f"{cause}, so it is not used; check the weights, or run it in ONNX Runtime", source.path)
    with atomic_write(folder / CFG_FILE) as file:
        file.write(text.encode())
    if names := family.class_names(source, levels, model.classes):
        write_names(folder / NAMES_FILE, names)
    return Imported(difference, _notes(source, model, names))


def _like_a_photo(channels: int, height: int, width: int) -> np.ndarray:
    """Return noise with detail at every scale. On white noise, a net's values can leave their usual range."""
    rng, image = np.random.default_rng(0), np.zeros((1, channels, height, width), np.float32)
    for block in (1, 4, 16, 64):
        noise = rng.random((channels, height // block + 1, width // block + 1), np.float32)
        image += noise.repeat(block, axis=1).repeat(block, axis=2)[:, :height, :width] * block**0.5 / 15
    return image


def _sensitivity(
    source: Source, image: np.ndarray, batch: int, ends: list[str], run: Mapping[str, np.ndarray]
) -> float:
    """Return how far rounding moves the source's own outputs. A deep net with random weights magnifies it greatly."""
    nudged = image * (1 + ROUNDING * np.random.default_rng(1).standard_normal(image.shape, np.float32))
    return max(
        relative_difference(run[name], found) for name, found in source.run(nudged.repeat(batch, axis=0), ends).items()
    )


def _head(source: Source, level: Level, outputs: Mapping[str, Part]) -> Part:
    *boxes, classes = (outputs[name] for name in level.layers)
    keys = family.head_keys(source, level)
    if boxes:
        keys = {"boxes_from": Part("route", None, classes.shape, {"layers": boxes}) if boxes[1:] else boxes[0]} | keys
    if keys.get("new_coords"):
        classes.keys["activation"] = "logistic"
    return Part(level.kind, classes, classes.shape, keys)


def _with_softmax(last: Part) -> Part:
    return last if last.kind == "softmax" else Part("softmax", last, last.shape)


def _input_scaling(ends: Sequence[Part]) -> dict[str, object]:
    """Move a scale that only the net's input feeds into [net], where it is not trained."""
    image, *parts = in_order(ends)
    readers = [part for part in parts if image in part.sources]
    if [(part.kind, part.keys) for part in readers] != [("scale", {"activation": "linear"})]:
        return {}
    arrays = readers[0].arrays
    vars(readers[0]).update(vars(image))
    return {"input_scale": arrays["scales"].tolist(), "input_shift": arrays["biases"].tolist()}


def _build(text: str, path: Path) -> Model:
    try:
        return build_model(parse_cfg(text, path), quiet=True)
    except DarknetError as error:  # Its line is that of a cfg that the user will never see.
        raise DarknetError(f"this graph makes no valid cfg: {error.message}", path) from None


def _verify(model: Model, weights: Path, x: np.ndarray, expected: Mapping[int, np.ndarray]) -> float:
    """Compare the layers of these indices, from the written weights."""
    net, trace = Network(model, weights), model.trace(1)
    trace.graph.outputs += [
        trace.outputs[index] for index in expected if trace.outputs[index] not in trace.graph.outputs
    ]
    program, gaps = net.store.compile(trace.graph), []
    program.forward(np.ascontiguousarray(x, np.float32), None)
    for index, theirs in expected.items():
        if getattr(model.layers[min(index + 1, len(model.layers) - 1)], "new_coords", False):
            theirs = 0.5 + np.tanh(theirs / 2) / 2
        gaps.append(relative_difference(theirs, program.output(trace.outputs[index])))
    return float(np.max(gaps))


def _notes(source: Source, model: Model, names: Sequence[str]) -> list[str]:
    notes = []
    if not (model.is_detector or source.metadata):
        keys = "set input_scale and input_shift in the cfg that `convert --to darknetpy` writes"
        notes.append(f"The file does not say how it wants images, so it gets RGB from 0 to 1; to change that, {keys}")
    if names and "names" not in source.metadata:
        notes.append("The file names no classes, so its 80 are taken to be COCO's; --names gives others")
    return notes
