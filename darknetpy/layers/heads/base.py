"""Base classes for heads. A head is a layer with a loss, and a detector's head also decodes its output into boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from darknetpy.layers.base import Context, Layer
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.options import option

MAX_CLASSES = 1 << 20
MAX_ANCHORS = 1 << 10

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class LossContext:
    seen: int  # images trained on so far, including this mini-batch
    input_size: Size
    rng: np.random.Generator
    batch: int = 1  # the cfg's batch size, for losses that sum over the batch instead of averaging


class Candidates(NamedTuple):
    """Detections before non-maximum suppression (NMS). A box is (centre x, centre y, w, h), in image fractions."""

    image: np.ndarray
    class_id: np.ndarray
    score: np.ndarray
    box: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: np.ndarray | slice) -> "Candidates":
        return Candidates(*(field[which] for field in self))


class Head(Layer):
    def loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        """Return the cost and its gradient, both summed over the images.

        The gradient is minus Darknet's delta. It is taken at the head's input, so the head's operations pass it back
        unchanged. The cost is the figure that Darknet reports, and the gradient is seldom its exact derivative.
        """
        if len(targets) != len(output):
            raise ValueError(f"{len(targets)} targets for {len(output)} images")
        with np.errstate(all="ignore"):  # divergence is detected from the cost instead
            return self._loss(output, targets, context)

    @classmethod
    def losses(
        cls, heads: Sequence[Self], outputs: Sequence[np.ndarray], targets: Targets, context: LossContext
    ) -> list[tuple[float, np.ndarray]]:
        """Return the `loss` of each of a net's heads of this kind, which a kind may compute together."""
        return [head.loss(output, targets, context) for head, output in zip(heads, outputs, strict=True)]

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        raise NotImplementedError


class DetectorHead(Head):
    size_key: ClassVar[str] = "filters"  # the key that sets the size of the prediction layer, which feeds this head
    is_convolutional: ClassVar[bool] = True  # whether it works at any input size, with a prediction at each cell
    adam_learning_rate: ClassVar[float] = 0.002  # what its loss trains well with, from random weights

    classes: int = option(20, "Number of classes", minimum=1, maximum=MAX_CLASSES)
    max: int = option(200, "Maximum number of boxes in a training image", minimum=1, pjreddie=90)
    jitter: float = option(0.2, "Largest random shift of each image edge in training, as a fraction", minimum=0)
    resize: float = option(1.0, "Largest random zoom in training", minimum=0)
    random: float = option(0.0, "Multi-scale training: vary the input size by this factor; 1 means 1.4", minimum=0)

    @property
    def multiscale(self) -> float:
        """The value of `random` if it asks for multi-scale training, and otherwise 0."""
        return self.random

    @property
    def distance_power(self) -> float | None:
        """The power p in DIoU-NMS, which compares IoU - (centre distance² / enclosing diagonal²) ** p; None for IoU."""
        return None

    def inputs_needed(self, classes: int) -> int:
        """Return the value of `size_key` that the prediction layer needs for this many classes."""
        raise NotImplementedError

    def row_classes(self, classes: int) -> np.ndarray:
        """Return the class that each output of the prediction layer scores, or -1 for a box's or an objectness."""
        raise NotImplementedError

    def init_biases(self) -> np.ndarray:
        """Return the prediction layer's initial biases."""
        return np.zeros(self.inputs_needed(self.classes), np.float32)

    def decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None = None) -> Candidates:
        """Return the best `limit` candidates above `thresh`, ordered by image, row, column, anchor and class."""
        with np.errstate(all="ignore"):
            return self._decode(output, input_size, thresh, limit)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None) -> Candidates:
        raise NotImplementedError

    def _check_input_size(self, context: Context, found: int, formula: str) -> None:
        needed = self.inputs_needed(self.classes)
        if found == needed:
            return
        need = f"{formula} = {needed}"
        prediction_layer = context.sources[context.index - 1].section if context.index else None
        if prediction_layer and prediction_layer.get(self.size_key) == str(found):
            raise context.sources[context.index - 1].error(
                self.size_key,
                f"{self.size_key}={found} does not fit the [{self.kind}] on line {context.source.section.line}:"
                f" {need}; set {self.size_key}={needed}, or correct classes",
            )
        raise context.error("classes", f"the layer before gives {found}, but {need}; resize it, or correct classes")


def best_above(scores: np.ndarray, thresh: float, limit: int | None) -> tuple[np.ndarray, ...]:
    """Return the indices of the scores above `thresh`, as `np.nonzero` does, but only of the best `limit`."""
    is_above = scores > thresh
    if limit is None or np.count_nonzero(is_above) <= limit:
        return np.nonzero(is_above)
    best = np.argpartition(-scores.ravel(), limit)[:limit]
    return np.unravel_index(np.sort(best), scores.shape)


def sum_of_squares(values: np.ndarray) -> float:
    return float(np.square(values).sum(dtype=np.float64))
