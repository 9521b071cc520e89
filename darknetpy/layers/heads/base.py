"""A head is a layer with a loss. A detector's head also turns its output into boxes."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from darknetpy.layers.base import Context, Layer
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.options import option

MAX_CLASSES = 1 << 20
MAX_ANCHORS = 1 << 10

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class LossContext:
    seen: int  # images, this mini-batch included
    input_size: Size
    rng: np.random.Generator
    batch: int = 1  # the cfg's, for losses that are sums over it


class Candidates(NamedTuple):
    """Pairs of a box and a class, before suppression. A box is (centre x, centre y, w, h), as fractions."""

    image: np.ndarray
    class_id: np.ndarray
    score: np.ndarray
    box: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Candidates":
        return Candidates(*(field[which] for field in self))


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    def loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        """The cost and the gradient, both summed over the images.

        The gradient is minus Darknet's delta. It holds at the head's input, and the head's operations hand it back
        unchanged. The cost is Darknet's progress figure: the gradient is seldom its derivative.
        """
        if len(truths) != len(output):
            raise ValueError(f"{len(truths)} truths for {len(output)} images")
        with np.errstate(all="ignore"):  # a net that diverges shows in the cost
            return self._loss(output, truths, context)

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class DetectorHead(Head):
    size_key: ClassVar[str] = "filters"  # the key that usually sizes the layer before this one

    classes: int = option(20, "Number of classes", minimum=1, maximum=MAX_CLASSES)
    max: int = option(200, "Most boxes in one training image", minimum=1, pjreddie=90)
    jitter: float = option(0.2, "Largest move of an image's edge in training, as a fraction", minimum=0)
    resize: float = option(1.0, "Largest zoom in training", minimum=0)
    random: float = option(0.0, "Vary the input size in training: by 1.4 if 1, else by this factor", minimum=0)

    @property
    def multiscale(self) -> float:
        """`random`, where it is about the input size."""
        return self.random

    @property
    def distance_power(self) -> float | None:
        """Suppression compares IoU - (centre distance² / enclosing diagonal²) ** this; None means plain IoU."""
        return None

    def inputs_needed(self, classes: int) -> int:
        """The `size_key` that fits this many classes."""
        raise NotImplementedError

    def decode(self, output: np.ndarray, input_size: Size, thresh: float) -> Candidates:
        """Whatever scores above `thresh`, ordered by image, row, column, anchor and class."""
        with np.errstate(all="ignore"):
            return self._decode(output, input_size, thresh)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float) -> Candidates:
        raise NotImplementedError

    def _check_feeder(self, context: Context, found: int, formula: str) -> None:
        needed = self.inputs_needed(self.classes)
        if found == needed:
            return
        need = f"{formula} = {needed}"
        prediction_layer = context.sources[context.index - 1].section if context.index else None
        if prediction_layer and prediction_layer.get(self.size_key) == str(found):
            raise context.prediction_layer_error(
                self.size_key,
                f"{self.size_key}={found} does not fit the [{self.kind}] on line {context.source.section.line}:"
                f" {need}; set {self.size_key}={needed}, or correct classes",
            )
        raise context.error("classes", f"the layer before gives {found}, but {need}; resize it, or correct classes")


def sum_of_squares(values: np.ndarray) -> float:
    return float(np.square(values).sum(dtype=np.float64))
