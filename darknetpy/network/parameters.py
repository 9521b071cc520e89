"""Filling a store with first values or from a .weights file, and saving it."""

from collections.abc import Collection
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.backends.base import Store
from darknetpy.backends.graph import Param
from darknetpy.errors import log
from darknetpy.formats.weights import Header, WeightsFile, write_weights
from darknetpy.layers.base import Stored
from darknetpy.network.layout import Contents, feeder_sizes, layout_to_save
from darknetpy.network.model import Model


def initialize(model: Model, store: Store, seed: int, skip: Collection[Param] = ()) -> None:
    for number, param in enumerate(model.graph.params()):
        if param not in skip:
            store.write(param, param.init(np.random.default_rng([seed, number]), param.shape))


def read_parameters(model: Model, store: Store, file: WeightsFile, contents: Contents, skip: Collection[int]) -> None:
    """Overwrite whatever the file holds, but for the layers in `skip`."""
    resized = feeder_sizes(model, contents.classes) if contents.classes else {}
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
                values = _keep_box_rows(model, index, store.read(stored.param), values)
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


def _keep_box_rows(model: Model, feeder: int, own: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Of a layer trained for other classes, each anchor's filters for the box and objectness still apply."""
    head = model.detector_heads.get(feeder + 1)
    if head is None or head.feeder_key != "filters":
        return own
    anchors = head.inputs_needed(2) - head.inputs_needed(1)
    entries = head.inputs_needed(1) // anchors - 1
    merged = own.reshape(anchors, len(own) // anchors, -1)
    merged[:, :entries] = found.reshape(anchors, len(found) // anchors, -1)[:, :entries]
    return merged.reshape(own.shape)
