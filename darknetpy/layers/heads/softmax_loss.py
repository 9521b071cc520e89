"""[softmax_loss]: Caffe's SoftmaxWithLoss."""

from dataclasses import dataclass
from math import prod

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.graph import ops
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.base import Head, LossContext
from darknetpy.layers.heads.softmax import cross_entropy
from darknetpy.layers.heads.targets import Targets, check_ids, numbers
from darknetpy.layers.options import option


@register("softmax_loss")
@dataclass(frozen=True, kw_only=True)
class SoftmaxLoss(Head):
    """Probabilities along one axis, trained toward a class id for each position or each image. Our own section."""

    axis: int = option(1, "The axis of NCHW that holds the classes", minimum=1, maximum=3)
    ignore_label: int | None = option(None, "Positions with this label count for nothing")
    normalization: str = option(
        "valid",
        "Divide the loss by the positions not ignored, by all, by the length of the axes before `axis`, or by 1",
        choices=("valid", "full", "batch_size", "none"),
    )

    def forward(self, context: Context) -> Tensor:
        x = context.input
        outer, classes, inner = self._split((x.batch, *x.shape))
        return context.graph.apply(ops.Softmax(x.shape, (classes,), blocks=outer, positions=inner), x)

    def _split(self, dims: tuple[int, ...]) -> tuple[int, int, int]:
        return prod(dims[1 : self.axis]), dims[self.axis], prod(dims[self.axis + 1 :])

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        images, (outer, classes, inner) = len(output), self._split(output.shape)
        labels = np.stack([_labels(truth, image, outer * inner) for image, truth in enumerate(truths)])
        valid = labels != self.ignore_label
        check_ids(labels[valid], valid.nonzero()[0], classes)
        labels, valid = (array.reshape(images, outer, 1, inner) for array in (labels, valid))
        probabilities = output.reshape(images, outer, classes, inner)
        targets = ((labels == np.arange(classes)[:, None]) & valid).astype(output.dtype)
        # Caffe's divisor as a share of one image: the trainer divides by the number of images.
        divisors = {"valid": max(int(valid.sum()), 1) / images, "full": outer * inner, "batch_size": outer}
        divisor = divisors.get(self.normalization, 1 / context.batch)
        gradient = (probabilities - targets) * valid / divisor
        return cross_entropy(targets, probabilities) / divisor, gradient.reshape(output.shape)


def _labels(truth: object, image: int, positions: int) -> np.ndarray:
    labels = numbers(truth, image, np.dtype(np.float64)).ravel()
    if labels.size not in (1, positions):
        raise DarknetError(
            f"target {image}: found {labels.size} values; give a class id, or {positions}, one a position"
        )
    return np.broadcast_to(labels, positions)
