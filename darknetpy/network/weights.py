"""Matching a .weights file to a model. The file has no names or shapes, so its size is all that there is to go by."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.backends.base import Store
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.weights import VALUE, Header, WeightsFile, write_weights
from darknetpy.graph.graph import Param
from darknetpy.layers.base import Stored
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.parts import BATCH_NORM_ARRAYS
from darknetpy.network.model import Model

Layout = list[list[Stored]]  # by layer


@dataclass(frozen=True)
class Contents:
    """What a weights file holds."""

    layers: Layout  # shorter than the net for a backbone
    classes: int | None = None  # if they are not the net's


def layout_to_save(model: Model, header: Header) -> Layout:
    pairs = zip(model.layers, model.params, strict=True)
    return [[] if layer.dontsave else layer.stored(params, header) for layer, params in pairs]


def layout_to_load(model: Model, header: Header) -> Layout:
    layout = []
    for layer, params in zip(model.layers, model.params, strict=True):
        arrays = [] if layer.dontload else layer.stored(params, header)
        if layer.dontloadscales:
            arrays = [stored for stored in arrays if not stored.param.name.endswith(BATCH_NORM_ARRAYS)]
        if layer.numload and layer.kind == "convolutional":
            arrays = [replace(stored, rows=layer.numload) for stored in arrays]
        layout.append(arrays)
    return layout


def match(model: Model, file: WeightsFile, partial: bool) -> Contents:
    """`partial` also accepts a backbone, or the same net with other classes."""
    layout = layout_to_load(model, file.header)
    for whole in (layout, layout_to_save(model, file.header)):
        if _ends(whole, file.header)[-1] == file.size:
            return Contents(whole)
    ends = _ends(layout, file.header)
    is_backbone = file.size > file.header.size and file.size in ends
    backbone = Contents(layout[: ends.index(file.size) + 1]) if is_backbone else None
    other = _with_other_classes(model, layout, file)
    # Both may fit by chance. Darknet writes backbones with no images seen.
    contents = (other or backbone) if file.header.seen else (backbone or other)
    if contents and partial:
        return contents
    needed, found = ((size - file.header.size) // VALUE.itemsize for size in (ends[-1], file.size))
    raise DarknetError(
        f"{model.cfg.path} needs {needed} values ({ends[-1]} bytes), but the file holds {found} "
        f"({file.size} bytes); {_diagnosis(model, file, ends, contents)}",
        file.path,
    )


def prediction_layer_sizes(model: Model, classes: int) -> dict[int, int]:
    """The layers whose number of outputs depends on the classes, each with that number."""
    needs = {index: head.inputs_needed(classes) for index, head in model.detector_heads.items()}
    sizes = {model.prediction_layer(index): size for index, size in (needs or {len(model.layers): classes}).items()}
    return {index: size for index, size in sizes.items() if index is not None}


def _ends(layout: Layout, header: Header) -> list[int]:
    """The byte at which each layer ends."""
    sizes = (sum(prod(stored.shape) for stored in arrays) * VALUE.itemsize for arrays in layout)
    return list(accumulate(sizes, initial=header.size))[1:]


def _with_other_classes(model: Model, layout: Layout, file: WeightsFile) -> Contents | None:
    def resized(classes: int) -> Layout:
        sizes = prediction_layer_sizes(model, classes)
        return [[replace(stored, rows=sizes.get(i, stored.rows)) for stored in row] for i, row in enumerate(layout)]

    def size(classes: int) -> int:
        return _ends(resized(classes), file.header)[-1]

    per_class = size(2) - size(1)
    if not (model.heads and per_class and size(model.classes) == _ends(layout, file.header)[-1]):
        return None
    extra, left_over = divmod(file.size - size(1), per_class)
    return None if left_over or extra < 0 else Contents(resized(extra + 1), extra + 1)


def _diagnosis(model: Model, file: WeightsFile, ends: list[int], contents: Contents | None) -> str:
    if contents and not contents.classes:
        return f"it is a backbone of {len(contents.layers)} layers, which only training can start from"
    if file.size > ends[-1]:
        cause = "it is too long, so it belongs to another cfg: use the one that it was trained with"
    else:
        index = bisect_left(ends, file.size + 1)
        cause = (
            f"it ends in layer {index} [{model.layers[index].kind}], so it was cut off or belongs to another cfg: "
            "download it again, or use the cfg that it was trained with"
        )
    if contents:
        return f"{cause}; its size fits this net with {contents.classes} classes instead of {model.classes}"
    return cause


def initialize(model: Model, store: Store, seed: int, skip: Collection[Param] = ()) -> None:
    for number, param in enumerate(model.graph.params()):
        if param not in skip:
            store.write(param, param.init(np.random.default_rng([seed, number]), param.shape))
    for index, head in model.detector_heads.items():
        if isinstance(head, AnchoredHead) and (biases := head.init_biases()).any():
            for param in model.params[model.prediction_layer(index) or 0]:
                if param.name == "biases" and param.shape == biases.shape and param not in skip:
                    store.write(param, biases)


def read_parameters(
    model: Model,
    store: Store,
    file: WeightsFile,
    contents: Contents,
    skip: Collection[int],
    same_classes: Mapping[int, int] | None = None,
) -> None:
    """Overwrite whatever the file holds, but for the layers in `skip`.

    `same_classes` gives the file's class for some of ours, and the rest keep their first values.
    """
    is_renumbered = contents.classes or same_classes is not None
    resized = prediction_layer_sizes(model, contents.classes or model.classes) if is_renumbered else {}
    start, damaged = 0, set()
    for index, arrays in enumerate(contents.layers):
        for stored in arrays:
            values = _read(file, start, stored)
            start += values.size
            if index in skip:
                continue
            if not np.isfinite(values).all():
                damaged.add(index)
            if index in resized:
                values = _keep_known_rows(model, index, store.read(stored.param), values, same_classes or {})
            elif values.shape != stored.param.shape:
                values = _keep_first_rows(store.read(stored.param), values)
            store.write(stored.param, values)
    if damaged:
        warn(
            f"{len(damaged)} layer(s), first layer {min(damaged)}, hold NaN or infinite values; "
            "the run that saved them had diverged, so use an earlier checkpoint",
            file.path,
        )


def write_parameters(model: Model, store: Store, path: Path, header: Header) -> None:
    def as_stored(stored: Stored) -> np.ndarray:
        values = store.read(stored.param)
        return values.reshape(len(values), -1).T if stored.transposed else values

    write_weights(path, header, (as_stored(stored) for arrays in layout_to_save(model, header) for stored in arrays))


def _read(file: WeightsFile, start: int, stored: Stored) -> np.ndarray:
    values = file.read(start, prod(stored.shape))
    return (values.reshape(-1, stored.shape[0]).T if stored.transposed else values).reshape(stored.shape)


def _keep_first_rows(own: np.ndarray, found: np.ndarray) -> np.ndarray:
    own[: len(found)] = found[: len(own)]
    return own


def _keep_known_rows(
    model: Model, prediction_layer: int, own: np.ndarray, found: np.ndarray, same_classes: Mapping[int, int]
) -> np.ndarray:
    """Of a layer trained for other classes, the rows for each anchor's box, objectness and shared classes apply."""
    head = model.detector_heads.get(prediction_layer + 1)
    if not model.is_detector and len(own) == model.classes:
        anchors, entries = 1, 0
    elif isinstance(head, AnchoredHead):
        anchors, entries = len(head.own_anchors), head.objectness + 1
    else:
        return own
    merged, found = own.reshape(anchors, len(own) // anchors, -1), found.reshape(anchors, len(found) // anchors, -1)
    merged[:, :entries] = found[:, :entries]
    for ours, theirs in same_classes.items():
        merged[:, entries + ours] = found[:, entries + theirs]
    return merged.reshape(own.shape)
