"""The heads that turn their input into class probabilities, and train them by cross-entropy."""

from dataclasses import replace
from math import prod

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.tree import Tree
from darknetpy.graph import ops
from darknetpy.graph.graph import Shape, Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.hierarchy import check_tree_size, load_tree, path_targets, without_tree
from darknetpy.layers.heads.targets import Targets, as_numbers, check_ids, dense_targets
from darknetpy.layers.options import Dialect, Source, option


@register("softmax", "soft")
class Softmax(Head):
    """Turns the flattened input into probabilities, and trains them by cross-entropy."""

    takes_vector = True
    refused = {"spatial": 0}

    groups: int = option(1, "Split the input into this many groups, each with its own softmax", minimum=1)
    temperature: float = option(1.0, "Divides the input; the gradient ignores it", minimum=1e-6)
    noloss: bool = option(False, "Compute no loss, and leave that to a later layer")
    tree: str = option("", "Class hierarchy: a file of `name parent` lines; adjacent siblings share a softmax")
    hierarchy: Tree | None = None

    def resolve(self, source: Source, dialect: Dialect) -> "Softmax":
        return replace(self, hierarchy=load_tree(source, self.tree))

    def forward(self, context: Context) -> Tensor:
        size = context.input.shape.size
        shape = Shape(size, 1, 1)
        if self.hierarchy:
            check_tree_size(context, self.hierarchy, size)
            sizes, blocks = self.hierarchy.group_sizes, 1
        elif self.tree:
            return without_tree(context, self.tree, shape)
        elif size % self.groups:
            raise context.error("groups", f"{size} inputs do not split into {self.groups} equal groups; use a divisor")
        else:
            sizes, blocks = (size // self.groups,), self.groups
        op = ops.Softmax(shape, sizes, blocks=blocks, temperature=self.temperature)
        return context.graph.apply(op, context.input)

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        if self.noloss:
            return 0.0, np.zeros_like(output)
        probabilities, expected = output.reshape(len(output), -1), dense_targets(targets, output)
        if self.hierarchy:
            expected, on_path = path_targets(self.hierarchy, expected)
            gradient = (probabilities - expected) * on_path
        else:
            gradient = probabilities - expected
        return cross_entropy(expected, probabilities), gradient.reshape(output.shape)


def cross_entropy(targets: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the summed cross-entropy. It stays finite if a probability underflows, so NaN means divergence."""
    logs = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    return -float((targets * logs).sum(dtype=np.float64))


@register("logistic")
class Logistic(Head):
    """Applies the logistic function to each input, and trains it by binary cross-entropy."""

    def forward(self, context: Context) -> Tensor:
        x, channels = context.input, context.input.shape.c
        return context.graph.apply(ops.HeadActivation((True,) * channels, (1.0,) * channels, (0.0,) * channels), x)

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        expected = dense_targets(targets, output).reshape(output.shape)
        return cross_entropy(expected, output) + cross_entropy(1 - expected, 1 - output), output - expected


@register("softmax_loss")
class SoftmaxLoss(Head):
    """Softmax and cross-entropy along one axis, with a class id for each position or each image. Our own section."""

    axis: int = option(1, "The axis of NCHW that holds the classes", minimum=1, maximum=3)
    ignore_label: int | None = option(None, "Positions with this label are left out of the loss")
    normalization: str = option(
        "valid",
        "Divide the loss by the number of positions not ignored, of all positions, of rows before `axis`, or by 1",
        choices=("valid", "full", "batch_size", "none"),
    )

    def forward(self, context: Context) -> Tensor:
        x = context.input
        outer, classes, inner = self._split((x.batch, *x.shape))
        return context.graph.apply(ops.Softmax(x.shape, (classes,), blocks=outer, positions=inner), x)

    def _split(self, dims: tuple[int, ...]) -> tuple[int, int, int]:
        return prod(dims[1 : self.axis]), dims[self.axis], prod(dims[self.axis + 1 :])

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        images, (outer, classes, inner) = len(output), self._split(output.shape)
        labels = np.stack([_labels(target, image, outer * inner) for image, target in enumerate(targets)])
        valid = labels != self.ignore_label
        check_ids(labels[valid], valid.nonzero()[0], classes)
        labels, valid = (array.reshape(images, outer, 1, inner) for array in (labels, valid))
        probabilities = output.reshape(images, outer, classes, inner)
        expected = ((labels == np.arange(classes)[:, None]) & valid).astype(output.dtype)
        # This is Caffe's divisor per image, because the trainer divides by the number of images later.
        divisors = {"valid": max(int(valid.sum()), 1) / images, "full": outer * inner, "batch_size": outer}
        divisor = divisors.get(self.normalization, 1 / context.batch)
        gradient = (probabilities - expected) * valid / divisor
        return cross_entropy(expected, probabilities) / divisor, gradient.reshape(output.shape)


def _labels(target: object, image: int, positions: int) -> np.ndarray:
    labels = as_numbers(target, image, np.dtype(np.float64)).ravel()
    if labels.size not in (1, positions):
        raise DarknetError(
            f"target {image}: found {labels.size} values; give a class id, or one for each of {positions} positions"
        )
    return np.broadcast_to(labels, positions)
