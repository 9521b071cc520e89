"""Translates the body of a graph into parts, node by node."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from math import isclose
from typing import Any

import numpy as np

from darknetpy.graph.graph import Shape
from darknetpy.graph.ops import Pool
from darknetpy.zoo.onnx.attention import Scores, attend
from darknetpy.zoo.onnx.local import locally_connected
from darknetpy.zoo.onnx.movement import MOVES, Keys
from darknetpy.zoo.onnx.outline import Outline
from darknetpy.zoo.onnx.parts import Part
from darknetpy.zoo.onnx.source import Node, Source, attributes
from darknetpy.zoo.onnx.values import Parts, Untranslatable, Values, concatenated, scale_part

SOFTPLUS = "softplus"  # It is no activation of ours, and may only be a step of mish.
_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "logistic", "Tanh": "tanh", "HardSwish": "hard_swish", "Mish": "mish"}
_ACTIVATIONS |= {"Softplus": SOFTPLUS}
_GATED: dict[tuple[str, ...], str] = {
    ("logistic",): "swish",
    ("hard_sigmoid",): "hard_swish",
    ("tanh", SOFTPLUS): "mish",
}


def check_operators(source: Source, outline: Outline) -> None:
    for node in outline.body:
        if node.domain not in ("", "ai.onnx") or not (node.op_type in MOVES or node.op_type in _RULES):
            raise source.error(node, "darknetpy has no section for this operator; run the model in ONNX Runtime")


class Translation:
    """`ends` are the parts for the outline's ends. `orders` gives the order in which to store a node's filters."""

    def __init__(
        self,
        source: Source,
        outline: Outline,
        constants: Mapping[str, np.ndarray],
        shape: tuple[int, ...],
        is_yolox: bool,
        orders: Mapping[str, np.ndarray],
    ) -> None:
        self.parts, self._orders, self.wanted_orders = Parts(shape[0]), orders, dict[str, np.ndarray]()
        self.input_padding, first, body = _input_padding(source, outline, constants)
        image = self.parts.add(
            Part("empty", None, Shape(shape[1], *(side + 2 * self.input_padding for side in shape[2:])))
        )
        known: dict[str, Any] = {**constants, "": None}
        known[first] = replace(image, ids=image.ids[::-1], factor=255) if is_yolox else image
        try:
            for node in body:
                self._name = node.output[0]
                inputs, keys = [known[name] for name in node.input], attributes(node) | {"outputs": len(node.output)}
                known |= zip(node.output, self._translate(node.op_type, keys, inputs), strict=False)
            self.ends = [self.parts.part_of(known[name]) for name in outline.ends]
        except Untranslatable as error:
            raise source.error(node, f"{error}; run the model in ONNX Runtime") from None
        except (AttributeError, TypeError, ValueError, IndexError):  # ONNX Runtime has run it, so the node is valid.
            raise source.error(node, "this form of the operator has no section; run it in ONNX Runtime") from None

    def _translate(self, operator: str, keys: Keys, inputs: list[Any]) -> list[Any]:
        if any(isinstance(each, Scores) for each in inputs):
            return [self._on_scores(operator, keys, *inputs)]
        if operator in MOVES:
            return MOVES[operator](keys, *inputs)
        return [_RULES[operator](self, keys | {"operator": operator}, *inputs)]

    def _on_scores(self, operator: str, keys: Keys, a: Any, b: Any = None) -> Scores | Values:
        scores, other = (a, b) if isinstance(a, Scores) else (b, a)
        if operator == "MatMul" and (scores is b) == scores.is_transposed:
            result, layer, order = attend(self.parts, scores, other)
            if (np.diff(order) != 1).any():
                self.wanted_orders[layer.name] = order
            return result
        if operator in ("Mul", "Div") and not scores.is_normalized and (operator == "Mul" or scores is a):
            return replace(scores, factor=scores.factor * float(other.item()) ** (1 if operator == "Mul" else -1))
        if operator == "Softmax" and keys.get("axis", -1) in (-1, 3) and not scores.is_transposed:
            return replace(scores, is_normalized=True)
        if operator == "Transpose" and keys.get("perm") == [0, 1, 3, 2]:
            return replace(scores, is_transposed=not scores.is_transposed)
        if operator in ("Cast", "Identity"):
            return scores
        raise Untranslatable("attention has no such step")

    def add(self, part: Part, like: Values | None = None) -> Values:
        """The result is a vector if `like` is."""
        part.name = self._name
        values = self.parts.add(part)
        return values.moved(lambda ids: ids.reshape(len(ids), -1)) if like and len(like.shape) == 2 else values

    def convolution(self, keys: Keys, x: Values, weights: np.ndarray, biases: np.ndarray | None = None) -> Values:
        groups, (filters, _, *size) = keys.get("group", 1), weights.shape
        weights, x = weights * x.factor, replace(x, factor=1)
        if groups == 1:
            source, order = self.parts.in_any_order(x)
            weights = weights[:, order]
        else:
            source = self.parts.part_of(x)
        (dilation, other), strides, pads = keys.get("dilations", [1, 1]), keys.get("strides", [1, 1]), _pads(keys)
        if dilation != other or pads[:2] != pads[2:]:
            raise Untranslatable("its dilations differ, or its padding is uneven")
        if source.kind == "reorg3d" and source.input and groups == dilation == 1:  # A larger window does both at once.
            step, source = source.keys["stride"], source.input
            size, strides, pads = ([step * value for value in values] for values in (size, strides, pads))
            blocks = weights.reshape(filters, step, step, source.shape.c, *weights.shape[2:])
            weights = blocks.transpose(0, 3, 4, 1, 5, 2).reshape(filters, -1, *size)
        sides = zip(source.shape[1:], size, strides, pads, strict=False)
        shape = Shape(filters, *((side + 2 * pad - dilation * (k - 1) - 1) // step + 1 for side, k, step, pad in sides))
        own: Keys = {"filters": filters, **_pair("size", size), **_pair("stride", strides)}
        if size[0] == size[1] and pads[0] == pads[1] and (dilation == 1 or 2 * pads[0] == dilation * (size[0] - 1)):
            own |= {"pad": 1} if pads[0] == dilation * (size[0] // 2) else {"padding": pads[0]}
        else:
            own |= {"padding_y": pads[0], "padding_x": pads[1]}
        own |= {key: value for key, value in (("dilation", dilation), ("groups", groups)) if value > 1}
        rows = self._orders.get(self._name, np.arange(filters)) if groups == 1 else np.arange(filters)
        arrays = {"weights": weights[rows], "biases": np.zeros(filters) if biases is None else biases[rows]}
        result = self.add(Part("convolutional", source, shape, own | {"activation": "linear"}, arrays))
        return replace(result, ids=result.ids[np.argsort(rows)])

    def product(self, keys: Keys, a: Values, b: Any, biases: np.ndarray | None = None) -> Values | Scores:
        if isinstance(b, Values) and len(a.shape) == len(b.shape) == 4:
            return Scores(a.every_id, b.every_id.mT, a.factor * b.factor)
        if len(a.shape) == len(b.shape) == 3:
            return locally_connected(self.parts, a, b)
        if len(a.shape) != 2 or keys.get("transA"):
            raise Untranslatable("it is neither a fully connected layer nor attention")
        weights = (b if keys.get("transB") else b.T) * keys.get("alpha", 1)
        shifts = np.zeros(len(weights)) + (0 if biases is None else biases.ravel() * keys.get("beta", 1))
        own, arrays = {"output": len(weights), "activation": "linear"}, {"weights": weights, "biases": shifts}
        return self.add(Part("connected", self.parts.flattened(a), Shape(len(weights), 1, 1), own, arrays), a)

    def activation(self, keys: Keys, x: Values, low: Any = None, high: Any = None) -> Values:
        operator = keys["operator"]
        slope = keys.get("alpha", 0.01 if operator == "LeakyRelu" else 0.2)
        if operator == "LeakyRelu":
            is_leaky = isclose(slope, 0.1, rel_tol=1e-6)
            own = {"activation": "leaky"} if is_leaky else {"activation": "relu", "negative_slope": slope}
        elif operator == "Clip" and low == 0 and high == 6:
            own = {"activation": "relu6"}
        elif operator == "HardSigmoid" and isclose(slope, 1 / 6, rel_tol=1e-3) and keys.get("beta", 0.5) == 0.5:
            own = {"activation": "hard_sigmoid"}
        elif operator in _ACTIVATIONS:
            own = {"activation": _ACTIVATIONS[operator]}
        else:
            raise Untranslatable("no activation has these limits")
        source = self.parts.part_of(x)
        return self.add(Part("activation", source, source.shape, own), x)

    def arithmetic(self, keys: Keys, a: Any, b: Any) -> Values:
        operator = keys["operator"]
        if isinstance(a, Values) and isinstance(b, Values) and operator in ("Add", "Mul"):
            return self._sum(a, b) if operator == "Add" else self._gate(a, b)
        x, constant = (b, a) if isinstance(b, Values) and operator in ("Add", "Mul") else (a, b)
        constant = 1 / constant if operator == "Div" else -constant if operator == "Sub" else constant
        is_factor = operator in ("Mul", "Div")
        if is_factor and constant.size == 1:
            return replace(x, factor=x.factor * constant.item())
        sides = (1,) * (len(x.shape) - constant.ndim) + constant.shape
        if constant.size not in (1, sides[1]):
            part = self.parts.flattened(x)
            if is_factor or part.kind != "local":
                raise Untranslatable("its constant varies by more than the channel")
            part.arrays["biases"] = constant  # which are by filter and position
            return x
        pair = (constant.ravel(), np.zeros(1)) if is_factor else (np.ones(1), constant.ravel())
        return self._affine(x, *pair)

    def batch_norm(self, keys: Keys, x: Values, scales: Any, biases: Any, mean: Any, variance: Any) -> Values:
        scales = scales / np.sqrt(variance.astype(np.float64) + keys.get("epsilon", 1e-5))
        return self._affine(x, scales, biases - mean * scales)

    def _affine(self, x: Values, scales: np.ndarray, biases: np.ndarray) -> Values:
        """A convolution may store its filters in the order that attention needs, so this follows it."""
        source, order = self.parts.in_any_order(x)
        arrays = (np.broadcast_to(array, len(order))[order] for array in (scales, biases))
        part = scale_part(source, *arrays)
        part.name = source.name
        result = self.parts.add(part)
        result = replace(result, ids=result.ids[np.argsort(order)])
        return result.moved(lambda ids: ids.reshape(x.shape)) if len(x.shape) == 2 else result

    def _sum(self, a: Values, b: Values) -> Values:
        if a.shape != b.shape:
            raise Untranslatable(f"it adds maps of different shapes, {a.shape} and {b.shape}")
        if len(b.shape) == 4 and (narrower := b.without_last_zeros()).shape != b.shape:
            a, b = narrower, a  # A [shortcut] can add to the first channels only.
        earlier, later = self.parts.part_of(a), self.parts.part_of(b)
        return self.add(Part("shortcut", later, later.shape, {"from": [earlier], "activation": "linear"}), a)

    def _gate(self, a: Values, b: Values) -> Values:
        first, second = self.parts.part_of(a), self.parts.part_of(b)
        for x, gate in ((first, second), (second, first)):
            steps: tuple[str, ...] = ()
            while gate is not x and gate.kind == "activation" and gate.input:
                steps, gate = (*steps, gate.keys["activation"]), gate.input
            if gate is x and steps in _GATED:
                return self.add(Part("activation", x, x.shape, {"activation": _GATED[steps]}), a)
        x, gate = (first, second) if first.shape.size >= second.shape.size else (second, first)
        if gate.shape not in (x.shape, (x.shape.c, 1, 1)):
            raise Untranslatable(f"it multiplies maps of different shapes, {x.shape} and {gate.shape}")
        return self.add(Part("sam" if gate.shape == x.shape else "scale_channels", gate, x.shape, {"from": x}), a)

    def pool(self, keys: Keys, x: Values) -> Values:
        source, size, strides, pads = (
            self.parts.part_of(x),
            keys["kernel_shape"],
            keys.get("strides", [1, 1]),
            _pads(keys),
        )
        is_max, is_ceil = keys["operator"] == "MaxPool", keys.get("ceil_mode", 0)
        counts_padding = not is_max and keys.get("count_include_pad", 0)
        if max(keys.get("dilations", [1])) > 1:
            raise Untranslatable("its window is dilated")
        rooms = (side + pads[axis] + pads[axis + 2] - size[axis] for axis, side in enumerate(source.shape[1:]))
        sides = ((room + (step - 1) * is_ceil) // step + 1 for room, step in zip(rooms, strides, strict=True))
        own, shape = _pair("size", size) | _pair("stride", strides), Shape(source.shape.c, *sides)
        # Darknet's key is the sum of both sides. An export may leave out the part that no window reaches.
        pools = {total: Pool.darknet(size[0], tuple(strides), total) for total in (2 * pads[0], 2 * pads[0] + 1)}
        total = next((total for total, pool in pools.items() if pool.output_shape(source.shape) == shape), None)
        if (
            total is not None
            and (size[0], pads[0]) == (size[1], pads[1])
            and not (is_ceil or (counts_padding and any(pads)))
        ):
            kind, own = "maxpool" if is_max else "local_avgpool", own | {"padding": total}
        elif pads[:2] == pads[2:] and (is_max or counts_padding or not any(pads)):
            own |= _pair("padding", pads[:2]) | {"round_mode": "ceil" if is_ceil else "floor"}
            kind, own = "pooling", own | {"pool": "max" if is_max else "ave"}
        else:
            raise Untranslatable("no section pools with this padding")
        return self.add(Part(kind, source, shape, own))

    def reduction(self, keys: Keys, x: Values, axes: Any = None) -> Values:
        axes = sorted(axis % len(x.shape) for axis in keys.get("axes", (2, 3) if axes is None else axes))
        if keys["operator"] == "ReduceSum" and len(x.shape) == 5 and axes == [0] and not keys.get("keepdims", 1):
            return reduce(self._sum, (Values(ids.shape, ids, x.factor) for ids in x.ids))  # a stack of maps
        if keys["operator"] == "ReduceSum" or axes != [2, 3] or len(x.shape) != 4:
            raise Untranslatable("it is not an average over the pixels")
        source = self.parts.part_of(x)
        result = self.add(Part("avgpool", source, Shape(source.shape.c, 1, 1)))
        return result if keys.get("keepdims", 1) else result.moved(lambda ids: ids[:, :, 0, 0])

    def resize(self, keys: Keys, x: Values, roi: Any = None, scales: Any = None, sizes: Any = None) -> Values:
        factors = (np.divide(sizes, x.shape) if sizes is not None and sizes.size else scales).tolist()
        if factors != [1, 1, *[int(factors[2])] * 2] or keys.get("mode", b"nearest") != b"nearest":
            raise Untranslatable("only nearest-neighbour enlarging by a whole factor has a section")
        source, stride = self.parts.part_of(x), int(factors[2])
        shape = Shape(source.shape.c, source.shape.h * stride, source.shape.w * stride)
        return self.add(Part("upsample", source, shape, {"stride": stride})) if stride > 1 else x

    def concatenation(self, keys: Keys, *inputs: Values) -> Values:
        factor = inputs[0].factor if len({each.factor for each in inputs}) == 1 else 1
        plain = [each if each.factor == factor else self.add(self.parts.part_of(each), each) for each in inputs]
        if keys["axis"] == 1 and any(each.is_maps for each in plain):
            plain = list(map(self.parts.as_maps, plain))
        return replace(concatenated(plain, keys["axis"]), factor=factor)

    def softmax(self, keys: Keys, x: Values) -> Values:
        source = self.parts.flattened(x)
        if source.shape[1:] != (1, 1):
            raise Untranslatable("it is the softmax of neither a classifier nor attention")
        return self.add(Part("softmax", source, source.shape), x)


def _input_padding(
    source: Source, outline: Outline, constants: Mapping[str, np.ndarray]
) -> tuple[int, str, list[Node]]:
    """Return the margin that [net] is to add to the image, the name of the result, and the rest of the body."""
    first, rest = next(iter(outline.body), Node()), outline.body[1:]
    if first.op_type == "Pad" and len(first.input) == 2 and not attributes(first):
        pads = constants[first.input[1]].tolist()
        if pads == [0, 0, pads[2], pads[2]] * 2 and not any(source.input.name in node.input for node in rest):
            return pads[2], first.output[0], rest
    return 0, source.input.name, outline.body


def _pair(key: str, values: list[int]) -> Keys:
    return {key: values[0]} if values[0] == values[1] else {f"{key}_y": values[0], f"{key}_x": values[1]}


def _pads(keys: Keys) -> list[int]:
    if keys.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        raise Untranslatable("its padding depends on the input's size")
    return list(keys.get("pads", [0] * 4))


_RULES: dict[str, Callable[..., Values | Scores]] = {
    **dict.fromkeys((*_ACTIVATIONS, "LeakyRelu", "Clip", "HardSigmoid"), Translation.activation),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), Translation.arithmetic),
    **dict.fromkeys(("Gemm", "MatMul"), Translation.product),
    **dict.fromkeys(("MaxPool", "AveragePool"), Translation.pool),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean", "ReduceSum"), Translation.reduction),
    "Conv": Translation.convolution,
    "BatchNormalization": Translation.batch_norm,
    "Resize": Translation.resize,
    "Concat": Translation.concatenation,
    "Softmax": Translation.softmax,
}
