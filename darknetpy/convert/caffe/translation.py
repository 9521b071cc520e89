"""From a Caffe net's steps to the sections of a cfg."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from darknetpy.convert.caffe import learning_layers, plain_layers
from darknetpy.convert.caffe.arrays import Arrays, finish_multipliers
from darknetpy.convert.caffe.draft import Blob, Dims, Draft, held_shape
from darknetpy.convert.caffe.inputs import training_batch
from darknetpy.convert.caffe.wiring import LOSSES, OBSERVERS, SOURCES, Step, Value, Wiring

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
    "Split": plain_layers.split,
    "Upsample": plain_layers.upsample,
}
KNOWN_TYPES = frozenset((*LEARNING, *PLAIN, *LOSSES, *SOURCES, *OBSERVERS))
MAX_INPUTS = {"Concat": np.inf, "Eltwise": np.inf, "Scale": 2, "EuclideanLoss": 2}


class Translation:
    def __init__(self, wiring: Wiring, dims: Dims, arrays: Arrays) -> None:
        self.wiring, self.dims, self.arrays = wiring, dims, arrays
        self.draft = Draft(dims[0], wiring.source)
        self.blobs: dict[Value, Blob] = {}
        self._output = wiring.output
        self._losses = sum(step.layer.type in LOSSES or step.loss_weight != 0 for step in wiring.steps)

    def run(self, bgr: bool = False) -> None:
        draft, wiring = self.draft, self.wiring
        x = Blob(draft.input, (1, *self.dims[1:]), held_shape((1, *self.dims[1:])), is_private=False)
        readers = [step.layer for step in wiring.steps if wiring.input in step.inputs]
        in_filters = all(
            layer.type == "Convolution"
            and layer.message.convolution_param.group == 1
            and not learning_layers.is_shared(layer)
            for layer in readers
        )
        self.blobs[wiring.input] = self._reversed(x) if bgr and not in_filters else x
        for step in wiring.steps:
            draft.layer = step.layer
            y = self._step(step, [self.blobs[value] for value in step.inputs])
            if bgr and in_filters and wiring.input in step.inputs:
                y.part.arrays["weights"] = y.part.arrays["weights"][:, ::-1]
                y.part.slots[0] = y.part.slots[0].replace("weights", "weights.bgr")
            is_private = y.is_private and step.output.readers == 1 and step.output is not self._output
            self.blobs[step.output] = replace(y, is_private=is_private and not step.loss_weight)
        output = draft.view(self.blobs[self._output])
        if output.part is not draft.parts[-1]:
            draft.copy(output)
        for part in draft.parts:
            finish_multipliers(part)

    def _reversed(self, x: Blob) -> Blob:
        planes = [self.draft.add("route", x, {"layers": [x.part], "groups": 3, "group_id": i}).part for i in (2, 1, 0)]
        return replace(self.draft.add("route", x, {"layers": planes}), is_private=False)

    def _step(self, step: Step, inputs: list[Blob]) -> Blob:
        draft, layer, weight = self.draft, step.layer, step.loss_weight
        if len(inputs) > MAX_INPUTS.get(layer.type, 1):
            raise layer.error(f"it cannot take {len(inputs)} computed bottoms; check their names")
        if layer.type == "EuclideanLoss":
            return self._euclidean_loss(step, *inputs)
        if layer.type in LEARNING:
            y = LEARNING[layer.type](draft, self.arrays, layer, *inputs)
        elif layer.type == "Softmax" and step.output is self._output and self._is_trainable(step, *inputs):
            y = plain_layers.softmax_loss(draft, layer, *inputs)
        else:
            y = PLAIN[layer.type](draft, layer, *inputs)
        if layer.type in LOSSES:
            self._weigh_head(y, weight)
        elif weight:
            y = draft.copy(y) if y.part is draft.input or not y.is_private else y
            y.part.keys["loss_weight"] = weight
        return y

    def _is_trainable(self, step: Step, x: Blob) -> bool:
        return not self._losses and self.draft.axis(x, step.layer.message.softmax_param.axis) > 0

    def _weigh_head(self, head: Blob, weight: float) -> None:
        if weight != 1 or self._losses > 1:  # costs with a weight add up, and the others are averaged
            head.part.keys["loss_weight"] = weight

    def _euclidean_loss(self, step: Step, x: Blob, target: Blob | None = None) -> Blob:
        draft, weight = self.draft, step.loss_weight / x.dims[0]
        if target is None:
            y = draft.add("cost", draft.view(x), {"type": "euclidean"})
            self._weigh_head(y, weight)
            return y
        if target.held.size != x.held.size:
            raise step.layer.error(f"its bottoms have {x.held.size} and {target.held.size} values; make them equal")
        # The net computes its own target, as an autoencoder does: the loss is a weight on the squared difference.
        target = draft.view(target, x.held)
        gap = draft.add("eltwise", x, {"from": [target.part], "coeff": [1, -1]})
        draft.add(
            "sam", gap, {"from": [gap.part], "loss_weight": weight / (2 * training_batch(self.wiring, self.dims))}
        )
        return x
