"""Comparing a cfg's layers with those that pretrained weights were trained in."""

from darknetpy.formats.cfg import read_cfg
from darknetpy.graph.ops import BatchNorm, PadAndScale
from darknetpy.network.model import Model, build_model
from darknetpy.network.model_files import BUNDLED

STORAGE_KEYS = ("dontload", "dontloadscales", "numload", "flipped")


def bundled_model(name: str) -> Model:
    return build_model(read_cfg(BUNDLED / f"{name}.cfg"))


def differing_layers(model: Model, other: Model) -> list[int]:
    """Return the indices of the layers that compute something else in the two models, or that only one of them has."""
    ours, theirs = _outlines(model), _outlines(other)
    return [
        index for index in range(max(len(ours), len(theirs))) if ours[index : index + 1] != theirs[index : index + 1]
    ]


def _outlines(model: Model) -> list[list[object]]:
    """Describe each layer by its operations, so that neither a cfg's spelling nor its recipe matters."""
    outlines: list[list[object]] = [
        [layer.kind, *(getattr(layer, key, None) for key in STORAGE_KEYS)] for layer in model.layers
    ]
    nodes = [node for node in model.graph.nodes if not isinstance(node.op, PadAndScale)]
    source = {node.output: node.layer for node in nodes}
    for node in nodes:
        op = BatchNorm if isinstance(node.op, BatchNorm) else node.op  # its fields depend on freezing and the dialect
        params = [(param.layer, param.name, param.shape) for param in node.params]
        outlines[node.layer].append((op, params, [source.get(x) for x in node.inputs]))
    return outlines
