"""The nodes that turn an 8-bit RGB image of any size into a net's input, as `detect` does."""

from typing import NamedTuple

import numpy as np

from darknetpy.converters.onnx.builder import DOUBLE, FLOAT, INTEGER, Value, concatenate
from darknetpy.data.transforms.resize import canvas_of
from darknetpy.layers.net import ResizeMode
from darknetpy.network.inputs import reader_of
from darknetpy.network.model import Model

GREY_WEIGHTS = np.array([[0.299], [0.587], [0.114]])  # Pillow's


class Resized(NamedTuple):
    """The last three are (x, y) pairs, in pixels."""

    input: Value
    image_size: Value
    inner_size: Value  # of the image within the input
    origin: Value  # of the image within the input


def resize(model: Model, image: Value, is_padded_less: bool) -> Resized:
    """`image` is HWC. Sizes in here are (height, width)."""
    integers, style = image.integers, model.letter_box_style
    size, whole = image.lengths(0, 2), integers(*model.input_shape[1:])
    inner = _inner_size(model, size, whole)
    spare = (whole - inner).op("Mod", integers(model.options.pad_to)) if is_padded_less else whole - inner
    before = integers(0, 0) if style == "corner" else spare / integers(2)
    factor = integers(1)
    if min_side := reader_of(model).min_side:
        factor = (size.op("ReduceMin") / integers(min_side)).op("Max", factor)
    aligns_corners = factor.op("Equal", integers(1 if style == "darknet" else 0))
    for axis in range(2):
        length = size.item(axis)
        image = _resized_rows(image, length, length / factor, inner.item(axis), aligns_corners).transpose(1, 0, 2)
    if model.input_shape.c == 1:
        image = image.op("MatMul", GREY_WEIGHTS)
    x = (image * (1 / 255)).transpose(2, 0, 1).op("Unsqueeze", integers(0))
    if model.resize_mode is ResizeMode.LETTERBOX:
        margins = concatenate([integers(0, 0), before, integers(0, 0), spare - before], axis=0)
        x = x.op("Pad", margins, canvas_of(style))
    origin = spare.cast(FLOAT) * 0.5 if style == "darknet" else before  # Darknet does not round it for the boxes.
    return Resized(x, *(each.cast(FLOAT).at(integers(1, 0)) for each in (size, inner, origin)))


def _inner_size(model: Model, size: Value, whole: Value) -> Value:
    if model.resize_mode is not ResizeMode.LETTERBOX:
        return whole
    if model.letter_box_style == "centre":
        inner = (size.cast(DOUBLE) * (whole.cast(DOUBLE) / size.cast(DOUBLE)).op("ReduceMin")).op("Round").cast(INTEGER)
    else:
        swap = size.integers(1, 0)
        inner = (size * whole.at(swap) / size.at(swap)).op("Min", whole)
    return inner.op("Max", size.integers(1))


def _resized_rows(image: Value, length: Value, shrunk: Value, wanted: Value, aligns_corners: Value) -> Value:
    """Average `length` rows into `shrunk` blocks, and interpolate `wanted` rows between those, in one weighted sum.

    ONNX's Resize could not do the first step, and would convert every pixel of a large photo to a float.
    """
    integers, builder = image.integers, image.builder
    one, two = integers(1), integers(2)
    row, last, count = _range(wanted).cast(FLOAT).reshape(1), (shrunk - one).cast(FLOAT), wanted.cast(FLOAT)
    by_corners, by_edges = row * (last / (count - 1).op("Max", 1)), (row + 0.5) * ((last + 1) / count) - 0.5
    position = builder.node("Where", aligns_corners, by_corners, by_edges).op("Max", 0).op("Min", last)
    share = position - (block := position.op("Floor"))
    start, middle, end = (
        ((block.cast(INTEGER) + integers(n)) * length * two + shrunk) / (shrunk * two) for n in range(3)
    )
    rows = start + _range((length + shrunk - one) / shrunk * two)
    second = builder.node("Where", rows.op("Less", end), share / (end - middle).cast(FLOAT), 0)
    weights = builder.node("Where", rows.op("Less", middle), (share * -1 + 1) / (middle - start).cast(FLOAT), second)
    taken = image.at(rows.op("Min", length - one)).cast(FLOAT).op("Reshape", integers(0, 0, -1))
    return weights.op("Unsqueeze", one).op("MatMul", taken).op("Reshape", integers(0, -1, 3))


def _range(stop: Value) -> Value:
    zero, one = (stop.builder.constant(number, np.int64) for number in (0, 1))
    return zero.op("Range", stop.at(zero), one)
