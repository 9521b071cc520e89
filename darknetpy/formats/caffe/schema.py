"""Builds Caffe's protobuf message classes at run time, and reads text and binary files into them."""

import re
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.errors import DarknetError, Location
from darknetpy.extras import needing
from darknetpy.formats.caffe.fields import ENUMS, MESSAGES, SETTINGS
from darknetpy.formats.files import check_signature, read_text
from darknetpy.formats.signatures import START_BYTES

with needing("caffe", "reading Caffe's files"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
    from google.protobuf.message import DecodeError

Message = Any  # the classes exist only at run time

MAX_TEXT_MB = 4
MAX_BINARY = 2**31 - 1  # bytes: protobuf's own limit
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _add_field(message: Message, text: str) -> None:
    name, rest = text.split("=")
    number, rest = rest.split(":")
    kind, _, default = rest.partition("/")
    field = message.field.add(name=name, number=int(number), default_value=default or None)
    field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
    kind = kind.rstrip("*")
    if kind in ENUMS:
        field.type, field.type_name = field.TYPE_ENUM, f".caffe.{kind}.Value"
    elif kind in MESSAGES or kind in SETTINGS:
        field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
        if message.name in ("BlobProto", "Shape") and field.label == field.LABEL_REPEATED:
            field.options.packed = True


def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, values in ENUMS.items():
        enum = file.message_type.add(name=name).enum_type.add(name="Value")  # scoped, as enums share labels
        for label, digits in (value.split("=") for value in values.split()):
            enum.value.add(name=label, number=int(digits))
    # A NetOutline is a net whose layers stay unparsed.
    messages = MESSAGES | {"NetOutline": re.sub(r":(V1)?Layer", ":bytes", MESSAGES["NetParameter"])}
    for name, (number, v1_number, fields) in SETTINGS.items():
        messages[name] = fields
        messages["Layer"] += f" {name}={number}:{name}"
        messages["V1Layer"] += f" {name}={v1_number}:{name}" if v1_number else ""
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            _add_field(message, field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()
NetParameter, NetOutline, Layer, V1Layer, SolverParameter, SolverState, BlobProto = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"caffe.{name}"))
    for name in ("NetParameter", "NetOutline", "Layer", "V1Layer", "SolverParameter", "SolverState", "BlobProto")
)


def enum_name(message: Message, field: str) -> str:
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name


def decimal(value: float) -> float:
    """Return a float field as it was written: 0.01, not 0.009999999776."""
    return float(str(np.float32(value)))


def read_text_message(path: Path, cls: Any, kind: str) -> Message:
    """Parse a prototxt. An unknown field is an error, as in Caffe. `kind`, such as "solver", is for messages."""
    try:
        return text_format.Parse(read_text(path, kind, MAX_TEXT_MB), cls())
    except text_format.ParseError as error:
        # protobuf puts the position and a copy of the line before the cause.
        cause = str(error).split(" : ", 1)[-1].rsplit("': ", 1)[-1].replace('"caffe.', '"').rstrip(".")[:200]
        remedy = f"correct it, or check that this is a Caffe {kind} file"
        raise DarknetError(f"{cause}; {remedy}", Location(path, error.GetLine())) from None
    except RecursionError:
        raise DarknetError(f"its braces nest too deeply; check that this is a Caffe {kind} file", path) from None


def read_bytes(path: Path, kind: str, count: int = -1) -> bytes:
    try:
        if count < 0 and path.stat().st_size > MAX_BINARY:
            raise DarknetError(f"a {kind} file may be 2 GB at most; check that this is the right file", path)
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise DarknetError(f"cannot read the {kind} file: {error.strerror}; check the path", path) from None


def is_hdf5(path: Path, kind: str) -> bool:
    return read_bytes(path, kind, len(HDF5_SIGNATURE)) == HDF5_SIGNATURE


def read_binary_message(path: Path, cls: Any, kind: str) -> Message:
    try:
        return cls.FromString(read_bytes(path, kind))
    except DecodeError:  # check the signature only now, because a valid solver state can begin like an ONNX model
        check_signature(path, read_bytes(path, kind, START_BYTES), f"a Caffe {kind} file")
        raise DarknetError(f"it is cut off, or is not a Caffe {kind} file; download or save it again", path) from None


def parse_until_error(cls: Any, data: bytes) -> Message:
    """Return the fields that protobuf could read before the data ended or became invalid."""
    message = cls()
    with suppress(DecodeError):
        message.MergeFromString(data)
    return message


def blob_to_array(blob: Message, path: Path, owner: str) -> np.ndarray:
    """Return a blob as float32. A legacy blob has four axes, with ones in front. `owner` names it in messages."""
    legacy = ("num", "channels", "height", "width")
    shape = [getattr(blob, side) for side in legacy] if any(map(blob.HasField, legacy)) else list(blob.shape.dim)
    values = blob.double_data or blob.data
    if len(values) != prod(shape) or min(shape, default=1) < 1 or len(shape) > 32:
        cause = f"a blob of shape {shape[:8]} holds {len(values)} values"
        raise DarknetError(f"{owner}: {cause}; the file is damaged", path)
    with np.errstate(over="ignore"):
        return np.fromiter(values, np.float32, len(values)).reshape(shape)


def array_to_blob(array: np.ndarray) -> Message:
    return BlobProto(shape={"dim": array.shape}, data=array.ravel().tolist())
