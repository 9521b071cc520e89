"""Reads the weights of a .caffemodel or .caffemodel.h5 file, by layer."""

from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.caffe import schema
from darknetpy.formats.caffe.state import import_h5py
from darknetpy.formats.files import check_signature
from darknetpy.formats.signatures import START_BYTES

Blobs = dict[str, dict[int, np.ndarray]]  # by layer name, then by position, since HDF5 omits shared blobs

KIND = "caffemodel"
LAYER_TAGS = {b"\xa2\x06": schema.Layer, b"\x12": schema.V1Layer}  # NetParameter's fields 100 and 2, as encoded


def read_blobs(path: Path) -> Blobs:
    if schema.is_hdf5(path, KIND):
        return _read_hdf5(path)
    check_signature(path, schema.read_bytes(path, KIND, START_BYTES), "a caffemodel")
    try:
        net = schema.read_binary_message(path, schema.NetParameter, KIND)
    except DarknetError:
        if not (name := _truncated_layer(schema.read_bytes(path, KIND))):
            raise
        raise DarknetError(f"the file is cut off in layer {name!r}; download or save it again", path) from None
    layers = [*net.layer, *(layer.layer if layer.HasField("layer") else layer for layer in net.layers)]
    return {
        layer.name: {i: schema.blob_to_array(b, path, f"layer {layer.name[:80]!r}") for i, b in enumerate(layer.blobs)}
        for layer in layers
        if layer.blobs
    }


def _read_hdf5(path: Path) -> Blobs:
    h5py = import_h5py()
    arrays: dict[str, Any] = {}
    blobs: Blobs = {}
    try:
        with h5py.File(path, "r", locking=False) as file:
            if not isinstance(file.get("data"), h5py.Group):
                raise DarknetError("it holds no weights; give the .caffemodel.h5, not the solver state", path)
            file["data"].visititems(lambda key, item: arrays.update({key: item} if hasattr(item, "dtype") else {}))
            if 4 * sum(array.size or 0 for array in arrays.values()) > schema.MAX_BINARY:
                raise DarknetError("its arrays may take 2 GB at most; check that this is the right file", path)
            for key, array in arrays.items():
                name, _, position = key.rpartition("/")  # a layer's name may hold slashes too
                blobs.setdefault(name, {})[int(position)] = np.asarray(array, np.float32)
    except (OSError, KeyError, RuntimeError, TypeError, ValueError):
        raise DarknetError("this HDF5 file is cut off or damaged; download or save it again", path) from None
    return blobs


def _truncated_layer(data: bytes) -> str | None:
    """Return the name of the layer in which the data ends, which protobuf's error does not give."""
    start = schema.parse_until_error(schema.NetOutline, data).ByteSize()  # the size of all the complete fields
    for tag, cls in LAYER_TAGS.items():
        if data.startswith(tag, start):
            # protobuf rejects a message that is shorter than its stated length. With the tag's wire type cleared,
            # it skips that length as an unknown integer field, and goes on to the layer's own fields.
            return schema.parse_until_error(cls, bytes([tag[0] & ~7]) + data[start + 1 :]).name[:80]
    return None
