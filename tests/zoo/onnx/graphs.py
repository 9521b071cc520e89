"""Small graphs with random weights, spelt as the families' exporters spell them."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from darknetpy.converters.onnx.builder import BATCH, Builder, Value, concatenate

SIDE, CLASSES = 64, 3
ANCHORS = np.array([[[4, 6], [9, 7], [12, 15]], [[20, 18], [24, 40], [50, 44]]])


class Graph:
    def __init__(self):
        self.builder, self.rng = Builder(), np.random.default_rng(0)
        self.image = self.builder.input("images", (BATCH, 3, SIDE, SIDE))

    def linear(self, x, inputs, filters, size=1, stride=1, groups=1):
        weights = self.rng.normal(0, (2 * groups / inputs) ** 0.5 / size, (filters, inputs // groups, size, size))
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        return x.op("Conv", weights, self.rng.normal(0, 0.2, filters), **window)

    def silu(self, *arguments, **keys):
        y = self.linear(*arguments, **keys)
        return y * y.op("Sigmoid")

    def attention(self, x, side, areas):
        """Two heads, each with its queries, keys and values together, and a depthwise convolution of the values."""
        rows = self.linear(x, 16, 32).reshape(32, side**2).transpose(0, 2, 1).reshape(side**2 // areas, 2, 16)
        q, k, v = (rows.transpose(0, 2, 3, 1).slice(2, *span) for span in ((0, 4), (4, 8), (8, 16)))
        weights = (q.transpose(0, 1, 3, 2).op("MatMul", k) * 0.5).op("Softmax", axis=-1)
        mixed = v.op("MatMul", weights.transpose(0, 1, 3, 2))
        maps = [each.transpose(0, 3, 1, 2).reshape(side, side, 16).transpose(0, 3, 1, 2) for each in (mixed, v)]
        return x + self.linear(maps[0] + self.linear(maps[1], 16, 16, 3, groups=16), 16, 16)

    def pyramid(self, areas=0):
        """Return maps of 16 channels at strides 8 and 16."""
        x = self.silu(self.silu(self.silu(self.image, 3, 8, 3, 2), 8, 12, 3, 2), 12, 24, 3, 2)
        first, second = x.slice(1, 0, 8), x.slice(1, 8, 24)
        fine = self.silu(concatenate([first, second, second + self.silu(second, 16, 16, 3)], 1), 40, 16)
        coarse = self.silu(fine.op("AveragePool", kernel_shape=[2, 2]), 16, 16, 3, 2)
        coarse = self.silu(concatenate([coarse, coarse.op("MaxPool", kernel_shape=[5, 5], pads=[2] * 4)], 1), 32, 16)
        coarse = self.attention(coarse, SIDE // 16, areas) if areas else coarse
        larger = coarse.op("Resize", None, np.array([1, 1, 2, 2]), mode="nearest")
        return self.silu(concatenate([larger, fine], 1), 32, 16), coarse

    def save(self, path, output, shape, **metadata):
        self.builder.output("output0", output, (BATCH, *shape))
        helper.set_model_props(self.builder.model, metadata)
        onnx.save(self.builder.model, path)
        return path


def cells_of(side):
    return np.indices((side, side))[::-1].reshape(1, 2, -1)


def anchor_free(path, bins=16, areas=0, classes=CLASSES, extra=0, **metadata):
    """The output is (images, 4 + classes, cells), with centres and sides in pixels."""
    graph, parts = Graph(), []
    for x, side in zip(graph.pyramid(areas), (8, 4), strict=True):
        raw, scores = (graph.linear(graph.silu(x, 16, 8, 3), 8, count) for count in (4 * bins, classes))
        distances = raw.reshape(4, side**2) if bins == 1 else raw.reshape(4, bins, side**2).transpose(0, 2, 1, 3)
        if bins > 1:
            distances = (
                distances.op("Softmax", axis=1).op("Conv", np.arange(bins).reshape(1, -1, 1, 1)).reshape(4, side**2)
            )
        low = distances.slice(1, 0, 2) * -1 + (cells_of(side) + 0.5)
        high = distances.slice(1, 2, 4) + (cells_of(side) + 0.5)
        rows = [
            concatenate([(low + high) / 2, high - low], 1) * (SIDE / side),
            scores.reshape(classes, side**2).op("Sigmoid"),
        ]
        rows += [graph.linear(x, 16, extra).reshape(extra, side**2)] if extra else []
        parts.append(concatenate(rows, 1))
    return graph.save(path, concatenate(parts, 2), (4 + classes + extra, 80), **metadata)


def anchored(path, gain=1, **metadata):
    """YOLOv5's output is (images, predictions, 5 + classes), ordered by level, anchor and cell."""
    graph, parts = Graph(), []
    for x, side, anchors in zip(graph.pyramid(), (8, 4), ANCHORS, strict=True):
        raw = graph.linear(x * gain, 16, 3 * (5 + CLASSES))
        y = raw.reshape(3, 5 + CLASSES, side**2).transpose(0, 1, 3, 2).op("Sigmoid")
        centres = (y.slice(3, 0, 2) * 2 + (cells_of(side).mT - 0.5)) * (SIDE / side)
        sides = (y.slice(3, 2, 4) * 2).op("Pow", 2) * anchors[:, None]
        parts.append(concatenate([centres, sides, y.slice(3, 4, 5 + CLASSES)], 3).reshape(3 * side**2, 5 + CLASSES))
    return graph.save(path, concatenate(parts, 1), (240, 5 + CLASSES), **metadata)


def classifier(path, operator="Relu"):
    graph = Graph()
    norm = graph.rng.uniform(0.5, 1.5, (4, 8))
    x = graph.linear(graph.image, 3, 8, 3, 2).op("BatchNormalization", *norm).op(operator)
    x = x * graph.linear(x.op("ReduceMean", axes=[2, 3]), 8, 8).op("HardSigmoid", alpha=1 / 6)
    vector = x.op("MaxPool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1).op("GlobalAveragePool").op("Flatten")
    return graph.save(
        path, vector.op("Gemm", graph.rng.normal(size=(CLASSES, 8)), np.ones(CLASSES), transB=1), [CLASSES]
    )


def edited(path, edit):
    edit(model := onnx.load(path))
    onnx.save(model, path)
    return path


def with_nms(model):
    """The graph then gives the indices of the boxes that it keeps."""
    builder = Builder()
    builder.model, builder.scope = model, "nms"
    y = Value(builder, model.graph.output.pop().name)
    boxes, scores = y.slice(1, 0, 4).transpose(0, 2, 1), y.slice(1, 4, 4 + CLASSES)
    kept = boxes.op("NonMaxSuppression", scores, y.integers(100), np.array([0.55]), center_point_box=1)
    model.graph.output.append(helper.make_tensor_value_info(kept.name, TensorProto.INT64, ["kept", 3]))


def to_float16(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and list(tensor.dims) != [4]:  # Resize's scales stay float32.
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f2"), tensor.name))
    model.graph.input[0].type.tensor_type.elem_type = model.graph.output[0].type.tensor_type.elem_type = (
        TensorProto.FLOAT16
    )
