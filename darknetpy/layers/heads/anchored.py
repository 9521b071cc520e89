"""The base of [region], [yolo] and [Gaussian_yolo], in which each grid cell predicts one box per anchor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.tree import read_map
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import HeadActivation
from darknetpy.layers.base import Context
from darknetpy.layers.heads.assign import PredictionIndex, by_anchor
from darknetpy.layers.heads.base import MAX_ANCHORS, Candidates, DetectorHead, Size, best_above
from darknetpy.layers.heads.hierarchy import find_file, not_found
from darknetpy.layers.heads.targets import GroundTruth, Targets, ground_truth_of
from darknetpy.layers.options import Dialect, Source, option

DEFAULT_ANCHOR = 0.5
ZERO_ANCHOR = 1e-3  # replaces an anchor side of 0, to avoid dividing by zero


class Grid(NamedTuple):
    rows: int
    columns: int
    anchors: np.ndarray  # (width, height) of each anchor that this head uses, in image fractions


class AnchoredHead(DetectorHead):
    """A prediction's entries are its box, then its objectness, then its class scores."""

    objectness: ClassVar[int] = 4  # the index of the objectness entry
    coordinates: ClassVar[slice] = slice(0, 4)  # the entries of x, y, w and h
    anchor_word: ClassVar[str] = "anchors"  # what messages call `own_anchors`

    num: int = option(1, "Number of anchors", minimum=1, maximum=MAX_ANCHORS)
    anchors: tuple[float, ...] = option((), "Width and height of each anchor, in input pixels", minimum=0)
    map: str = option("", "File that remaps labels: line n gives the class for label n")
    object_prior: float = option(
        0.5, "Initial objectness of an untrained head; our own key", minimum=1e-6, maximum=0.999999
    )
    class_map: tuple[int, ...] = ()
    missing_map: Location | None = None  # an error only in training, because inference does not need the map file

    @property
    def own_anchors(self) -> tuple[int, ...]:
        return tuple(range(self.num))

    @cached_property
    def anchor_sizes(self) -> np.ndarray:
        return np.array([side or ZERO_ANCHOR for side in self.anchors], np.float32).reshape(-1, 2)

    def inputs_needed(self, classes: int) -> int:
        return len(self.own_anchors) * (self.objectness + 1 + classes)

    def row_classes(self, classes: int) -> np.ndarray:
        return np.tile(np.arange(-self.objectness - 1, classes).clip(-1), len(self.own_anchors))

    def init_biases(self) -> np.ndarray:
        """Return the prediction layer's initial biases. A low prior helps, since most predictions are background."""
        biases = np.zeros((len(self.own_anchors), self.objectness + 1 + self.classes), np.float32)
        biases[:, self.objectness] = np.log(self.object_prior / (1 - self.object_prior))
        return biases.ravel()

    def resolve(self, source: Source, dialect: Dialect) -> Self:
        return replace(self, anchors=self._checked_anchors(source))._with_map(source)

    def _checked_anchors(self, source: Source) -> tuple[float, ...]:
        found, needed = len(self.anchors), 2 * self.num
        counts = f"anchors has {found} values, and num={self.num} needs {needed}"
        if not found:
            source.warn(None, f"[{self.kind}] has no anchors, so every side is {DEFAULT_ANCHOR}; list {needed} values")
            return (DEFAULT_ANCHOR,) * needed
        if found < needed:
            raise source.error("anchors", f"{counts}; give a width and a height for each anchor, or correct num")
        if found > needed:
            source.warn("anchors", f"{counts}, so the rest is ignored; remove it, or correct num")
        return self.anchors[:needed]

    def _with_map(self, source: Source) -> Self:
        if not self.map:
            return self
        if path := find_file(source, "map", self.map):
            return replace(self, class_map=read_map(path, self.classes))
        return replace(self, missing_map=source.location("map"))

    def _activate_entries(
        self, context: Context, box: Sequence[bool], rest: tuple[bool, bool], centre_scale: float
    ) -> Tensor:
        """Apply the logistic function to the entries flagged in `box` and in `rest` (objectness, classes)."""
        count, extra = len(self.own_anchors), self.objectness + 1
        formula = f"{self.classes} classes and {count} {self.anchor_word} need ({self.classes}+{extra})x{count}"
        self._check_input_size(context, context.input.shape.c, formula)
        logistic = (*box, rest[0], *(rest[1],) * self.classes)
        centre = range(self.objectness)[self.coordinates][:2]
        scale = tuple(centre_scale if entry in centre else 1.0 for entry in range(len(logistic)))
        shift = tuple((1 - factor) / 2 for factor in scale)
        return context.graph.apply(HeadActivation(logistic * count, scale * count, shift * count), context.input)

    def grid(self, nchw: tuple[int, ...], input_size: Size) -> Grid:
        anchors = self.anchor_sizes[list(self.own_anchors)] / np.array(input_size[::-1], np.float32)
        return Grid(nchw[2], nchw[3], anchors)

    def ground_truth(self, targets: Targets) -> GroundTruth:
        if self.missing_map:
            raise DarknetError(not_found("map", self.map), self.missing_map)
        found = ground_truth_of(targets, len(self.class_map) or self.classes)
        return found._replace(class_id=np.array(self.class_map)[found.class_id]) if self.class_map else found

    def boxes(self, entries: np.ndarray, predictions: PredictionIndex, grid: Grid) -> np.ndarray:
        """Decode the predictions' entries into boxes, with x, y, w and h on the result's first axis."""
        _, row, column, anchor = predictions
        x, y, w, h = np.moveaxis(entries[..., self.coordinates], -1, 0)
        x, y = (x + column.astype(x.dtype)) / grid.columns, (y + row.astype(y.dtype)) / grid.rows
        return np.stack(
            [x, y, self._decode_size(w) * grid.anchors[anchor, 0], self._decode_size(h) * grid.anchors[anchor, 1]]
        )

    def encode(self, boxes: np.ndarray, predictions: PredictionIndex, grid: Grid) -> np.ndarray:
        """Return the entries that would decode to these boxes, which are given one per row."""
        _, row, column, anchor = predictions
        within_cell = boxes[:, :2] * (grid.columns, grid.rows) - np.stack([column, row], axis=1)
        return np.concatenate([within_cell, self._encode_size(boxes[:, 2:] / grid.anchors[anchor])], axis=1)

    def _decode_size(self, entries: np.ndarray) -> np.ndarray:
        """Return a box's width or height as a multiple of its anchor's."""
        return np.exp(entries)

    def _encode_size(self, ratios: np.ndarray) -> np.ndarray:
        return np.log(ratios)

    def _decode(self, output: np.ndarray, input_size: Size, thresh: float, limit: int | None) -> Candidates:
        values = by_anchor(output, len(self.own_anchors))
        predictions = np.nonzero(values[..., self.objectness] > self._min_objectness(thresh))
        entries = values[predictions]
        prediction, class_id, score = self._scores(entries, thresh, limit)
        boxes = self.boxes(entries, predictions, self.grid(output.shape, input_size))
        return Candidates(predictions[0][prediction], class_id, score, boxes.T[prediction])

    def _min_objectness(self, thresh: float) -> float:
        return thresh

    def _scores(
        self, entries: np.ndarray, thresh: float, limit: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, class and score of each class score above `thresh`."""
        scores = entries[:, self.objectness + 1 :] * self._confidence(entries)[:, None]
        row, class_id = best_above(scores, thresh, limit)
        return row, class_id, scores[row, class_id]

    def _confidence(self, entries: np.ndarray) -> np.ndarray:
        return entries[:, self.objectness]


def focal_weight(probability: np.ndarray) -> np.ndarray:
    """Return Darknet's focal-loss factor for the class gradients, given the probability of the true class."""
    p = probability + 1e-15
    return -0.5 * (1 - p) * (2 * p * np.log(p) + p - 1)
