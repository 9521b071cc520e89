"""The arrays of a .caffemodel or .caffemodel.h5 file, by layer."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.extras import needing
from darknetpy.formats.caffe.schema import (
    MAX_BINARY,
    NetParameter,
    blob_to_array,
    is_hdf5,
    read_binary_message,
    read_bytes,
)
from darknetpy.formats.files import check_signature
from darknetpy.formats.signatures import START_BYTES

Blobs = dict[str, dict[int, np.ndarray]]  # by layer name, then position: HDF5 leaves out the shared ones

KIND = "caffemodel"
NAME_FIELDS = {100: 1, 2: 4}  # of a current layer, and of a V1 layer


def read_blobs(path: Path) -> Blobs:
    if is_hdf5(path, KIND):
        return _read_hdf5(path)
    check_signature(path, read_bytes(path, KIND, START_BYTES), "a caffemodel")
    try:
        net = read_binary_message(path, NetParameter, KIND)
    except DarknetError:
        if (name := _broken_layer(memoryview(read_bytes(path, KIND)))) is None:
            raise
        raise DarknetError(f"the file is cut off in layer {name!r}; download or save it again", path) from None
    layers = [*net.layer, *(layer.layer if layer.HasField("layer") else layer for layer in net.layers)]
    return {
        layer.name: {i: blob_to_array(blob, f"{path}: layer {layer.name[:80]!r}") for i, blob in enumerate(layer.blobs)}
        for layer in layers
        if layer.blobs
    }


def _read_hdf5(path: Path) -> Blobs:
    with needing("caffe", "reading HDF5 files"):
        import h5py

    arrays: dict[str, h5py.Dataset] = {}
    blobs: Blobs = {}
    try:
        with h5py.File(path, "r", locking=False) as file:
            if not isinstance(file.get("data"), h5py.Group):
                raise DarknetError("it holds no weights; give the .caffemodel.h5, not the solver state", path)
            file["data"].visititems(lambda key, item: arrays.update({key: item} if hasattr(item, "dtype") else {}))
            if 4 * sum(array.size or 0 for array in arrays.values()) > MAX_BINARY:
                raise DarknetError("its arrays may take 2 GB at most; check that this is the right file", path)
            for key, array in arrays.items():
                name, _, position = key.rpartition("/")  # a layer's name may hold slashes too
                blobs.setdefault(name, {})[int(position)] = np.asarray(array, np.float32)
    except (OSError, KeyError, RuntimeError, TypeError, ValueError):
        raise DarknetError("this HDF5 file is cut off or damaged; download or save it again", path) from None
    return blobs


def _broken_layer(data: memoryview) -> str | None:
    """The name of the layer in which the bytes end. The library only says that they do."""
    with suppress(IndexError):
        for number, body, is_whole in _records(data):
            if not is_whole and number in NAME_FIELDS:
                for field, text, is_named in _records(body):
                    if field == NAME_FIELDS[number] and is_named:
                        return bytes(text[:80]).decode(errors="replace")
    return None


def _records(data: memoryview) -> Iterator[tuple[int, memoryview, bool]]:
    """A message's strings and messages, as far as it has only those and whole numbers."""
    while data:
        tag, data = _varint(data)
        length, data = _varint(data)
        if tag & 7 == 2:
            yield tag >> 3, data[:length], length <= len(data)
            data = data[length:]
        elif tag & 7 or not tag:
            return


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index in range(10):
        value |= (data[index] & 127) << 7 * index
        if data[index] < 128:
            break
    return value, data[index + 1 :]
