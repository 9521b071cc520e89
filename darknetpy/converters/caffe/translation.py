"""Translates a Caffe net, layer by layer, into the sections of a cfg."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from darknetpy.converters.caffe import learning_layers, plain_layers
from darknetpy.converters.caffe.arrays import Arrays, finish_multipliers, is_shared
from darknetpy.converters.caffe.draft import Blob, Dims, Draft, nchw_shape
from darknetpy.converters.caffe.inputs import training_batch
from darknetpy.converters.caffe.wiring import LOSSES, OBSERVERS, SOURCES, Node, Value, Wiring

LEARNING: dict[str, Callable[..., Blob]] = {
    "BatchNorm": learning_layers.batch_norm,
    "Convolution": learning_layers.convolution,
    "InnerProduct": learning_layers.inner_product,
    "PReLU": learning_layers.prelu,
    "Scale": learning_layers.scale,
}
PLAIN: dict[str, Callable[..., Blob]] = {
    **dict.fromkeys(("ReLU", "Sigmoid", "TanH"), plain_layers.activation),
    "Concat": plain_layers.concat,
    "Dropout": plain_layers.dropout,
    "Eltwise": plain_layers.eltwise,
    "Flatten": plain_layers.flatten,
    "LRN": plain_layers.local_response,
    "Pooling": plain_layers.pooling,
    "Reshape": plain_layers.reshape,
    "Softmax": plain_layers.softmax,
    "SoftmaxWithLoss": plain_layers.softmax_loss,
    "Split": lambda draft, layer, x: x,
    "Upsample": plain_layers.upsample,
}
KNOWN_TYPES = frozenset((*LEARNING, *PLAIN, *LOSSES, *SOURCES, *OBSERVERS))
MAX_INPUTS = {"Concat": np.inf, "Eltwise": np.inf, "Scale": 2, "EuclideanLoss": 2}


class Translation:
    def __init__(self, wiring: Wiring, dims: Dims, arrays: Arrays) -> None:
        self.wiring, self.dims, self.arrays = wiring, dims, arrays
        self.draft = Draft(dims[0], wiring.source)
        self.blobs: dict[Value, Blob] = {}
        self._losses = sum(node.layer.type in LOSSES or node.loss_weight != 0 for node in wiring.nodes)

    def run(self, bgr: bool = False) -> None:
        draft, wiring = self.draft, self.wiring
        x = Blob(draft.input, (1, *self.dims[1:]), nchw_shape((1, *self.dims[1:])), is_exclusive=False)
        readers = [node.layer for node in wiring.nodes if wiring.input in node.inputs]
        # For BGR input, reorder the first filters if possible. Otherwise add layers that reverse the channels.
        in_filters = all(
            layer.type == "Convolution" and layer.message.convolution_param.group == 1 and not is_shared(layer)
            for layer in readers
        )
        self.blobs[wiring.input] = self._reverse_channels(x) if bgr and not in_filters else x
        for node in wiring.nodes:
            draft.layer = node.layer
            y = self._translate(node, [self.blobs[value] for value in node.inputs])
            if bgr and in_filters and wiring.input in node.inputs:
                y.part.arrays["weights"] = y.part.arrays["weights"][:, ::-1]
                y.part.slots[0] = y.part.slots[0].replace("weights", "weights.bgr")
            is_exclusive = y.is_exclusive and node.output.readers == 1 and node.output is not wiring.output
            self.blobs[node.output] = replace(y, is_exclusive=is_exclusive and not node.loss_weight)
        output = draft.view(self.blobs[wiring.output])
        if output.part is not draft.parts[-1]:
            draft.copy(output)
        for part in draft.parts:
            finish_multipliers(part)

    def _reverse_channels(self, x: Blob) -> Blob:
        planes = [self.draft.add("route", x, {"layers": [x.part], "groups": 3, "group_id": i}).part for i in (2, 1, 0)]
        return replace(self.draft.add("route", x, {"layers": planes}), is_exclusive=False)

    def _translate(self, node: Node, inputs: list[Blob]) -> Blob:
        draft, layer, weight = self.draft, node.layer, node.loss_weight
        if len(inputs) > MAX_INPUTS.get(layer.type, 1):
            raise layer.error(f"it cannot take {len(inputs)} computed bottoms; check their names")
        if layer.type == "EuclideanLoss":
            return self._euclidean_loss(node, *inputs)
        needs_loss = node.output is self.wiring.output and not self._losses
        if layer.type in LEARNING:
            y = LEARNING[layer.type](draft, self.arrays, layer, *inputs)
        elif layer.type == "Softmax" and needs_loss and draft.axis(inputs[0], layer.message.softmax_param.axis) > 0:
            y = plain_layers.softmax_loss(draft, layer, *inputs)
        else:
            y = PLAIN[layer.type](draft, layer, *inputs)
        if layer.type in LOSSES:
            self._set_loss_weight(y, weight)
        elif weight:
            y = draft.copy(y) if y.part is draft.input or not y.is_exclusive else y
            y.part.keys["loss_weight"] = weight
        return y

    def _set_loss_weight(self, head: Blob, weight: float) -> None:
        if weight != 1 or self._losses > 1:  # weighted losses are summed, unweighted ones averaged
            head.part.keys["loss_weight"] = weight

    def _euclidean_loss(self, node: Node, x: Blob, target: Blob | None = None) -> Blob:
        draft, weight = self.draft, node.loss_weight / x.dims[0]
        if target is None:
            y = draft.add("cost", draft.view(x), {"type": "euclidean"})
            self._set_loss_weight(y, weight)
            return y
        if target.nchw.size != x.nchw.size:
            raise node.layer.error(f"its bottoms have {x.nchw.size} and {target.nchw.size} values; make them equal")
        # The net computes its own target, as an autoencoder does: the loss is a weight on the squared difference.
        target = draft.view(target, x.nchw)
        gap = draft.add("eltwise", x, {"from": [target.part], "coeff": [1, -1]})
        weight /= 2 * training_batch(self.wiring, self.dims)
        draft.add("sam", gap, {"from": [gap.part], "loss_weight": weight})
        return x
