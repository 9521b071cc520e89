"""Reads a net's prototxt into layers of Caffe's current format, each with its line number."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.caffe.fields import SETTINGS
from darknetpy.formats.caffe.schema import MAX_TEXT_MB, Message, NetParameter, enum_name, read_text_message
from darknetpy.formats.files import read_text

MAX_LAYERS = 8192
TOKEN = re.compile(r"""\#.*|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|\w+|[{}<>\n]""")
V1_SPELLINGS = {name.upper(): name for name in ("ReLU", "TanH", "LRN", "MVN")}
V1_SPELLINGS |= {"HDF5_DATA": "HDF5Data", "SOFTMAX_LOSS": "SoftmaxWithLoss"}


@dataclass(frozen=True, eq=False)
class CaffeLayer:
    message: Message
    path: Path
    line: int | None

    @property
    def name(self) -> str:
        return self.message.name

    @property
    def type(self) -> str:
        return self.message.type

    def __str__(self) -> str:
        return f"layer {self.name[:80]!r} ({self.type})"

    def error(self, text: str) -> DarknetError:
        return DarknetError(f"{self}: {text}", Location(self.path, self.line))


class CaffeNet(NamedTuple):
    path: Path
    state: Message
    layers: list[CaffeLayer]  # the old `input` fields become a first Input layer


@dataclass
class _Block:
    """A layer as found by scanning the text, since protobuf gives no line numbers, and no names after an error."""

    line: int
    name: str = ""
    type: str = ""


def read_net(path: Path, known_types: Collection[str]) -> CaffeNet:
    blocks = _scan(read_text(path, "prototxt", MAX_TEXT_MB))
    if len(blocks) > MAX_LAYERS:
        raise DarknetError(f"a net may have {MAX_LAYERS:,} layers at most; this has {len(blocks):,}", path)
    try:
        net = read_text_message(path, NetParameter, "net")
    except DarknetError as error:
        raise _with_layer(error, path, blocks, known_types) from None
    if net.layer and net.layers:
        raise DarknetError("it has both `layer` and the older `layers`; write them all in one form", path)
    messages = [*net.layer, *map(_upgraded, net.layers)]
    if not messages:
        raise DarknetError("it has no layers; give the net's prototxt, not the solver's", path)
    lines = [block.line for block in blocks] if len(blocks) == len(messages) else [None] * len(messages)
    layers = [CaffeLayer(message, path, line) for message, line in zip(messages, lines, strict=True)]
    return CaffeNet(path, net.state, [CaffeLayer(_input_layer(net), path, None), *layers] if net.input else layers)


def unknown_type(where: Location, name: str, kind: str, known_types: Collection[str]) -> DarknetError:
    remedy = f"remove it and the layers that read it, or rewrite it with these types: {', '.join(sorted(known_types))}"
    return DarknetError(f"layer {name[:80]!r} has the unknown type {kind[:40]!r}; {remedy}", where)


def _scan(text: str) -> list[_Block]:
    blocks: list[_Block] = []
    line, depth, previous, previous_line = 1, 0, "", 1
    for token in TOKEN.findall(text):
        if token == "\n" or token[0] == "#":
            line += token == "\n"
            continue
        if token in "{<":
            if depth == 0 and previous in ("layer", "layers"):
                blocks.append(_Block(previous_line))
            depth += 1
        elif token in "}>":
            depth -= 1
        elif depth == 1 and blocks and previous in ("name", "type"):
            setattr(blocks[-1], previous, token.strip("\"'"))
        previous, previous_line = token, line
    return blocks


def _with_layer(error: DarknetError, path: Path, blocks: list[_Block], known_types: Collection[str]) -> DarknetError:
    """Add the name of the layer to a parse error, or replace it if the real cause is the layer's type or format."""
    block = next((block for block in reversed(blocks) if block.line <= (error.line or 0)), None)
    if block is None:
        return error
    if '"V0Layer"' in error.message:  # protobuf names the message type that lacks a field
        return DarknetError("this is Caffe's format of 2013; update it with Caffe's upgrade_net_proto_text", path)
    if block.type and block.type not in known_types and _current_type(block.type) not in known_types:
        return unknown_type(Location(path, block.line), block.name, block.type, known_types)
    return DarknetError(f"layer {block.name[:80]!r}: {error.message}", error.where)


def _current_type(v1_type: str) -> str:
    return V1_SPELLINGS.get(v1_type, v1_type.title().replace("_", ""))


def _upgraded(old: Message) -> Message:
    layer = NetParameter().layer.add(name=old.name, type=_current_type(enum_name(old, "type")))
    for field, value in old.ListFields():
        if field.name in SETTINGS:
            getattr(layer, field.name).CopyFrom(value)
        elif field.name in ("bottom", "top", "include", "exclude", "loss_weight"):
            getattr(layer, field.name).extend(value)
    for key, values in (("name", old.param), ("lr_mult", old.blobs_lr), ("decay_mult", old.weight_decay)):
        for index, value in enumerate(values):
            setattr(layer.param[index] if index < len(layer.param) else layer.param.add(), key, value)
    return layer


def _input_layer(net: Message) -> Message:
    layer = NetParameter().layer.add(name="input", type="Input", top=net.input)
    layer.input_param.shape.extend(net.input_shape)
    for start in range(0, len(net.input_dim), 4):
        layer.input_param.shape.add(dim=net.input_dim[start : start + 4])
    return layer
