"""[Gaussian_yolo]: a [yolo] that also predicts how unsure each coordinate is."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from darknetpy.boxes import IouKind, darknet_iou_gradient
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.anchored import Grid
from darknetpy.layers.heads.assign import Assignments, Slots
from darknetpy.layers.heads.base import LossContext
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.heads.yolo_loss import YoloLoss
from darknetpy.layers.options import option

MEANS, DEVIATIONS = slice(0, 8, 2), slice(1, 8, 2)
DEVIATION_FLOOR = 0.3
POINTS = {"center": 0.0, "left_top": -0.5, "right_bottom": 0.5}  # from the centre, in widths and heights


@register("Gaussian_yolo")
@dataclass(frozen=True, kw_only=True)
class GaussianYolo(YoloBase):
    """Like `[yolo]`, with a deviation after each of x, y, w and h. Their mean lowers the score."""

    objectness: ClassVar[int] = 8
    coordinates: ClassVar[slice] = MEANS

    uc_normalizer: float = option(1.0, "Weight of the deviations", minimum=0)
    yolo_point: str = option("center", "The point of a box that x and y give", choices=POINTS)

    def forward(self, context: Context) -> Tensor:
        return self._squash(context, (True, True, True, True, False, True, False, True), (True, True), self.scale_x_y)

    def reference_points(self, boxes: np.ndarray) -> np.ndarray:
        return boxes[:, :2] + POINTS[self.yolo_point] * boxes[:, 2:]

    def boxes(self, entries: np.ndarray, slots: Slots, grid: Grid) -> np.ndarray:
        boxes = super().boxes(entries, slots, grid)
        boxes[:2] -= POINTS[self.yolo_point] * boxes[2:]
        return boxes

    def encode(self, boxes: np.ndarray, slots: Slots, grid: Grid) -> np.ndarray:
        return super().encode(np.concatenate([self.reference_points(boxes), boxes[:, 2:]], axis=1), slots, grid)

    def _confidence(self, entries: np.ndarray) -> np.ndarray:
        return entries[:, self.objectness] * (1 - entries[:, DEVIATIONS].mean(axis=1))

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        return _GaussianLoss(self, output, truths, context).run()


class _GaussianLoss(YoloLoss[GaussianYolo]):
    def spare(self, near: Assignments, iou: np.ndarray) -> None:
        if self.head.objectness_smooth:
            self.slopes[near.at(self.objectness)] = self.objectness_slopes(near, iou**2)
            self.class_grad(near)
        else:
            self.slopes[near.at(self.objectness)] = 0

    def box_slopes(self, claims: Assignments) -> np.ndarray:
        """The slopes of -log(density + 1e-9), where the density's height is that of a wider deviation."""
        head, truth, entries = self.head, self.truth.box[claims.truth], self.values[claims.at(self.box)]
        deviation = entries[:, DEVIATIONS]
        error = (entries[:, MEANS] - head.encode(truth, claims.slots, self.grid)) / deviation
        density = np.exp(-(error**2) / 2) / (np.sqrt(2 * np.pi) * (deviation + DEVIATION_FLOOR))
        weight = (2 - truth[:, 2:3] * truth[:, 3:]) / 2 * density / (density + 1e-9)
        means = weight * error / deviation if head.iou_loss == "mse" else -self._ascent(entries, claims, truth)
        slopes = np.empty_like(entries)
        slopes[:, MEANS] = head.iou_normalizer * self.class_weights(claims)[:, None] * means
        slopes[:, DEVIATIONS] = head.uc_normalizer * weight * (1 / (deviation + DEVIATION_FLOOR) - error**2 / deviation)
        return self.limited(slopes)

    def _ascent(self, entries: np.ndarray, claims: Assignments, truth: np.ndarray) -> np.ndarray:
        boxes = self.head.boxes(entries, claims.slots, self.grid).T
        ascent = darknet_iou_gradient(boxes, truth, IouKind(self.head.iou_loss))
        ascent[:, :2] += POINTS[self.head.yolo_point] * ascent[:, 2:]
        ascent[:, 2:] *= np.exp(entries[:, MEANS][:, 2:])
        return ascent
