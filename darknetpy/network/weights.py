"""Initializing, reading and writing a model's parameters.

A .weights file is a header and raw floats, with no names or shapes. So `match` has only the file's size to tell
whether it holds the whole model, a backbone (the first layers), or the same model with another number of classes.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from math import log, prod
from pathlib import Path

import numpy as np

from darknetpy.backends.base import Store
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.weights import VALUE, Header, WeightsFile, write_weights
from darknetpy.graph.graph import Param
from darknetpy.layers.base import Stored
from darknetpy.layers.parts import BATCH_NORM_ARRAYS
from darknetpy.network.model import Model

LayerArrays = list[list[Stored]]  # the stored arrays of each layer
_SLAB_VALUES = 1 << 18


@dataclass(frozen=True)
class Contents:
    """The arrays that a weights file holds."""

    layers: LayerArrays  # a backbone has fewer layers than the model
    classes: int | None = None  # the file's number of classes, if it differs from the model's


def arrays_to_save(model: Model, header: Header) -> LayerArrays:
    pairs = zip(model.layers, model.params, strict=True)
    return [[] if layer.dontsave else layer.stored(params, header) for layer, params in pairs]


def arrays_to_load(model: Model, header: Header) -> LayerArrays:
    layers = []
    for layer, params in zip(model.layers, model.params, strict=True):
        arrays = [] if layer.dontload else layer.stored(params, header)
        if layer.dontloadscales:
            arrays = [stored for stored in arrays if not stored.param.name.endswith(BATCH_NORM_ARRAYS)]
        if layer.numload and layer.kind == "convolutional":
            arrays = [replace(stored, rows=layer.numload) for stored in arrays]
        layers.append(arrays)
    return layers


def match(model: Model, file: WeightsFile, partial: bool) -> Contents:
    """Work out what the file holds. `partial` also accepts a backbone, or the same model with other classes."""
    layers = arrays_to_load(model, file.header)
    for whole in (layers, arrays_to_save(model, file.header)):
        if _end_offsets(whole, file.header)[-1] == file.size:
            return Contents(whole)
    ends = _end_offsets(layers, file.header)
    is_backbone = file.size > file.header.size and file.size in ends
    backbone = Contents(layers[: ends.index(file.size) + 1]) if is_backbone else None
    other = _with_other_classes(model, layers, file)
    # Both sizes may match by chance. Darknet writes backbones with `seen` = 0, which breaks the tie.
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
    """Return the prediction layers' indices, each with the number of outputs that it needs for this many classes."""
    needs = {index: head.inputs_needed(classes) for index, head in model.detector_heads.items()}
    sizes = {model.prediction_layer(index): size for index, size in (needs or {len(model.layers): classes}).items()}
    return {index: size for index, size in sizes.items() if index is not None}


def _end_offsets(layers: LayerArrays, header: Header) -> list[int]:
    """Return the file offset at which each layer ends."""
    sizes = (sum(prod(stored.shape) for stored in arrays) * VALUE.itemsize for arrays in layers)
    return list(accumulate(sizes, initial=header.size))[1:]


def _with_other_classes(model: Model, layers: LayerArrays, file: WeightsFile) -> Contents | None:
    def resized(classes: int) -> LayerArrays:
        sizes = prediction_layer_sizes(model, classes)
        return [[replace(stored, rows=sizes.get(i, stored.rows)) for stored in row] for i, row in enumerate(layers)]

    def size(classes: int) -> int:
        return _end_offsets(resized(classes), file.header)[-1]

    per_class = size(2) - size(1)
    if not (model.heads and per_class and size(model.classes) == _end_offsets(layers, file.header)[-1]):
        return None
    extra, remainder = divmod(file.size - size(1), per_class)
    return None if remainder or extra < 0 else Contents(resized(extra + 1), extra + 1)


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


def _slabs(shape: tuple[int, ...]) -> list[range]:
    """Divide a matrix's rows, so that filling it never takes a second copy. One layer can be most of a model."""
    step = max(_SLAB_VALUES // prod(shape[1:]), 1) if len(shape) > 1 else shape[0]
    return [range(first, min(first + step, shape[0])) for first in range(0, shape[0], step)]


def initialize(model: Model, store: Store, seed: int, skip: Collection[Param] = ()) -> None:
    for number, param in enumerate(model.graph.params()):
        if param not in skip:
            rng = np.random.default_rng([seed, number])
            for slab in _slabs(param.shape):
                store.write(param, param.init(rng, (len(slab), *param.shape[1:])), rows=slab)
    for index, head in model.detector_heads.items():
        if (biases := head.init_biases()).any():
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
    """Copy the file's arrays into the store, except for the layers in `skip`.

    `same_classes` maps some of the model's classes to the file's. The other classes keep their initial weights,
    except in a layer that predicts nothing but classes, where they start from the mean of the file's.
    """
    is_renumbered = contents.classes or same_classes is not None
    sources = _source_rows(model, contents.classes or model.classes, same_classes or {}) if is_renumbered else {}
    heads = (index for index, head in model.detector_heads.items() if not head.inputs_needed(0))
    start, non_finite, class_layers = 0, set(), set(map(model.prediction_layer, heads))
    for index, arrays in enumerate(contents.layers):
        for stored in arrays:
            param, rows = stored.param, sources.get(index)
            at, start = start, start + prod(stored.shape)
            if index in skip:
                continue
            for slab, values in _read(file, at, stored, whole=rows is not None):
                if not np.isfinite(values).all():
                    non_finite.add(index)
                if rows is not None and len(rows) == param.shape[0]:
                    slab, values = range(len(rows)), _renumbered(store, param, values, rows, index in class_layers)
                elif rows is not None and contents.classes:
                    continue  # Its rows are not the head's outputs, as in [local], so none can be picked out.
                # With `numload`, the file has more filters than the layer, or fewer.
                if kept := range(param.shape[0])[slab.start : slab.stop]:
                    store.write(param, values[: len(kept)], rows=kept)
    if non_finite:
        warn(
            f"{len(non_finite)} layer(s), first layer {min(non_finite)}, hold NaN or infinite values; "
            "the run that saved them had diverged, so use an earlier checkpoint",
            file.path,
        )


def write_parameters(model: Model, store: Store, path: Path, header: Header) -> None:
    def as_stored(stored: Stored) -> np.ndarray:
        values = store.read(stored.param)
        return values.reshape(len(values), -1).T if stored.transposed else values

    write_weights(path, header, (as_stored(stored) for arrays in arrays_to_save(model, header) for stored in arrays))


def _read(file: WeightsFile, start: int, stored: Stored, whole: bool) -> Iterator[tuple[range, np.ndarray]]:
    """Yield the array in slabs, each after the range of its rows."""
    row_size = stored.param.row_size
    for slab in [range(stored.shape[0])] if whole or stored.transposed else _slabs(stored.shape):
        values = file.read(start + slab.start * row_size, len(slab) * row_size)
        values = values.reshape(row_size, -1).T if stored.transposed else values
        yield slab, values.reshape(len(slab), *stored.shape[1:])


def _renumbered(store: Store, param: Param, found: np.ndarray, rows: np.ndarray, only_classes: bool) -> np.ndarray:
    """Return the parameter with the file's rows in their new places. `rows` is the result of `matching_rows`."""
    values = store.read(param)
    if only_classes:
        # The mean row responds to any object, and its score is about one class's share of the whole.
        values[:] = found.mean(axis=0) + (log(len(found)) if param.name == "biases" else 0)
    values[rows >= 0] = found[rows[rows >= 0]]
    return values


def _source_rows(model: Model, file_classes: int, same_classes: Mapping[int, int]) -> dict[int, np.ndarray]:
    """For each layer whose rows are a head's outputs, return the result of `matching_rows` for the file."""
    heads: dict[int, Callable[[int], np.ndarray]] = {
        index: head.row_classes for index, head in model.detector_heads.items()
    }
    sources: dict[int, np.ndarray] = {}
    for head, row_classes in (heads or {len(model.layers): np.arange}).items():
        rows = matching_rows(row_classes(model.classes), row_classes(file_classes), same_classes)
        if (first := model.prediction_layer(head)) is not None:
            sources |= dict.fromkeys(range(first, head), rows)  # A [batchnorm] or a [scale] may follow it.
    return sources


def matching_rows(ours: np.ndarray, theirs: np.ndarray, same_classes: Mapping[int, int]) -> np.ndarray:
    """Given two results of a head's `row_classes`, return their row for each of ours, or -1 for a new class."""
    rows = np.full(len(ours), -1)
    for our_class, their_class in {-1: -1, **same_classes}.items():
        rows[ours == our_class] = np.flatnonzero(theirs == their_class)
    return rows
