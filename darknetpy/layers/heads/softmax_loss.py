"""[softmax_loss]: Caffe's SoftmaxWithLoss."""

from math import prod

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.softmax import cross_entropy
from darknetpy.layers.heads.targets import Targets, as_numbers, check_ids
from darknetpy.layers.options import option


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
