"""The base of [yolo] and [Gaussian_yolo]. Every head lists all the anchors, and its `mask` picks those that it uses."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from darknetpy.boxes import DIOU_POWER, IouKind, size_iou
from darknetpy.layers.heads.anchored import AnchoredHead, Grid
from darknetpy.layers.heads.assign import Assignments, cells_of
from darknetpy.layers.heads.base import MAX_ANCHORS, Size
from darknetpy.layers.heads.targets import GroundTruth
from darknetpy.layers.options import Dialect, Source, option


class YoloBase(AnchoredHead):
    anchor_word: ClassVar[str] = "masks"

    mask: tuple[int, ...] = option((), "Indices of the anchors that this head uses; all if absent", minimum=0)
    scale_x_y: float = option(1.0, "Width of the range of a box's centre, in grid cells", minimum=0)
    ignore_thresh: float = option(0.5, "Predictions with a higher IoU get no background loss", minimum=0)
    truth_thresh: float = option(1.0, "Predictions with a higher IoU are trained as positives", minimum=0)
    iou_thresh: float = option(1.0, "Anchors with a higher IoU are assigned a box too, besides the best anchor")
    iou_thresh_kind: str = option("iou", "The kind of IoU that `iou_thresh` uses", choices=map(str, IouKind))
    iou_loss: str = option("mse", "The box regression loss", choices=("mse", *map(str, IouKind)))
    iou_normalizer: float = option(0.75, "Weight of the box loss", minimum=0, pjreddie=1.0)
    obj_normalizer: float = option(1.0, "Weight of the objectness loss", minimum=0)
    cls_normalizer: float = option(1.0, "Weight of the true class's loss; needs `counters_per_class`", minimum=0)
    delta_normalizer: float = option(1.0, "Weight of the whole gradient", minimum=0)
    max_delta: float | None = option(None, "Clip IoU-loss gradients and class weights to this", minimum=0)
    objectness_smooth: bool = option(False, "Above `ignore_thresh`, the objectness target is the IoU")
    label_smooth_eps: float = option(0.0, "Label smoothing: targets are 1 - eps/2 and eps/2", minimum=0, maximum=1)
    counters_per_class: tuple[int, ...] = option((), "Box count of each class, to give rare classes more weight")
    nms_kind: str = option(
        "default",
        "NMS compares IoU (default, cornersnms), or IoU minus a centre-distance term (greedynms, diounms)",
        choices=("default", "greedynms", "diounms", "cornersnms"),
    )
    beta_nms: float = option(DIOU_POWER, "Power of the distance term in diounms", minimum=0)

    @property
    def own_anchors(self) -> tuple[int, ...]:
        return self.mask or super().own_anchors

    @property
    def distance_power(self) -> float | None:
        return {"greedynms": DIOU_POWER, "diounms": self.beta_nms}.get(self.nms_kind)

    @cached_property
    def class_weights(self) -> np.ndarray:
        if not self.counters_per_class:
            return np.ones(self.classes, np.float32)
        counts = np.maximum(self.counters_per_class, 1).astype(np.float32)
        return (counts.max() / counts).clip(0, self.max_delta)

    def resolve(self, source: Source, dialect: Dialect) -> Self:
        if len(self.counters_per_class) not in (0, self.classes):
            raise source.error(
                "counters_per_class",
                f"counters_per_class has {len(self.counters_per_class)} values for {self.classes} classes;"
                " give one for each, or remove the key",
            )
        if len(set(self.mask)) < len(self.mask):
            source.warn("mask", "mask names an anchor twice, and only the first is given objects; correct the list")
        head = replace(self, num=self._checked_num(source))
        return super(YoloBase, head).resolve(source, dialect)

    def _checked_num(self, source: Source) -> int:
        highest, listed = max(self.own_anchors), min(len(self.anchors) // 2, MAX_ANCHORS)
        if highest < self.num:
            return self.num
        if highest >= listed:
            raise source.error(
                "mask", f"mask names anchor {highest}, but num={self.num} allows 0..{self.num - 1}; correct mask or num"
            )
        source.warn("mask", f"mask names anchor {highest} though num={self.num}, so all {listed} are used; set num")
        return listed

    def assign(self, truth: GroundTruth, grid: Grid, input_size: Size) -> Assignments:
        """Assign each box to its best anchor and any above `iou_thresh`, in its cell, if this head uses that anchor."""
        anchors, sizes = self.anchor_sizes / np.array(input_size[::-1], np.float32), truth.box[:, None, 2:]
        chosen = size_iou(anchors, sizes).argmax(axis=1)[:, None] == np.arange(self.num)
        if self.iou_thresh < 1:
            chosen |= size_iou(anchors, sizes, IouKind(self.iou_thresh_kind)) > self.iou_thresh
        used, position = np.unique(self.own_anchors, return_index=True)
        index, which = np.nonzero(chosen[:, used])
        row, column = cells_of(self.reference_points(truth.box[index]), grid.rows, grid.columns)
        return Assignments(truth.image[index], row, column, position[which], index)

    def reference_points(self, boxes: np.ndarray) -> np.ndarray:
        """Return the point of each box that decides which grid cell it belongs to."""
        return boxes[:, :2]
