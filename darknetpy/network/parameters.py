"""Filling a store with first values or from a .weights file, and saving it."""

from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.backends.base import Store
from darknetpy.errors import log
from darknetpy.formats.weights import Header, WeightsFile, write_weights
from darknetpy.graph.graph import Param
from darknetpy.layers.base import Stored
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.network.layout import Contents, feeder_sizes, layout_to_save
from darknetpy.network.model import Model


def initialize(model: Model, store: Store, seed: int, skip: Collection[Param] = ()) -> None:
    for number, param in enumerate(model.graph.params()):
        if param not in skip:
            store.write(param, param.init(np.random.default_rng([seed, number]), param.shape))
    for index, head in model.detector_heads.items():
        if isinstance(head, AnchoredHead) and (biases := head.first_biases()).any():
            for param in model.params[model.feeder(index) or 0]:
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
    resized = feeder_sizes(model, contents.classes or model.classes) if is_renumbered else {}
    start, damaged = 0, set()
    for index, arrays in enumerate(contents.layout):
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
        log.warning(
            f"{file.path}: {len(damaged)} layer(s), first layer {min(damaged)}, hold NaN or infinite values; "
            "the run that saved them had diverged, so use an earlier checkpoint"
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
    model: Model, feeder: int, own: np.ndarray, found: np.ndarray, same_classes: Mapping[int, int]
) -> np.ndarray:
    """Of a layer trained for other classes, the rows for each anchor's box, objectness and shared classes apply."""
    head = model.detector_heads.get(feeder + 1)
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
