"""[Gaussian_yolo]: a [yolo] head that also predicts the uncertainty of each coordinate."""

from typing import ClassVar

import numpy as np

from darknetpy.boxes import IouKind, darknet_iou_gradient
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.anchored import Grid
from darknetpy.layers.heads.assign import Assignments, PredictionIndex
from darknetpy.layers.heads.base import LossContext
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.heads.yolo_loss import YoloLoss
from darknetpy.layers.options import option

MEANS, DEVIATIONS = slice(0, 8, 2), slice(1, 8, 2)
DEVIATION_FLOOR = 0.3
POINTS = {"center": 0.0, "left_top": -0.5, "right_bottom": 0.5}  # offset from the centre, in box sizes


@register("Gaussian_yolo")
class GaussianYolo(YoloBase):
    """Like `[yolo]`, with a standard deviation after each of x, y, w and h. High deviations lower the score."""

    objectness: ClassVar[int] = 8
    coordinates: ClassVar[slice] = MEANS

    uc_normalizer: float = option(1.0, "Weight of the uncertainty loss", minimum=0)
    yolo_point: str = option("center", "The point of a box that x and y give", choices=POINTS)

    def forward(self, context: Context) -> Tensor:
        return self._activate_entries(
            context, (True, True, True, True, False, True, False, True), (True, True), self.scale_x_y
        )

    def reference_points(self, boxes: np.ndarray) -> np.ndarray:
        return boxes[:, :2] + POINTS[self.yolo_point] * boxes[:, 2:]

    def boxes(self, entries: np.ndarray, predictions: PredictionIndex, grid: Grid) -> np.ndarray:
        boxes = super().boxes(entries, predictions, grid)
        boxes[:2] -= POINTS[self.yolo_point] * boxes[2:]
        return boxes

    def encode(self, boxes: np.ndarray, predictions: PredictionIndex, grid: Grid) -> np.ndarray:
        return super().encode(np.concatenate([self.reference_points(boxes), boxes[:, 2:]], axis=1), predictions, grid)

    def _confidence(self, entries: np.ndarray) -> np.ndarray:
        return entries[:, self.objectness] * (1 - entries[:, DEVIATIONS].mean(axis=1))

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        return _GaussianLoss(self, output, targets, context).run()


class _GaussianLoss(YoloLoss[GaussianYolo]):
    def ignore(self, matched: Assignments, iou: np.ndarray) -> None:
        smooth = self.head.objectness_smooth
        self.grad[matched.at(self.objectness)] = self.objectness_grad(matched, iou**2) if smooth else 0
        if smooth:
            self.write_class_grad(matched)

    def box_grad(self, assigned: Assignments) -> np.ndarray:
        """Return the gradient of -log(density + 1e-9). The density is normalized with deviation + DEVIATION_FLOOR."""
        head, truth, entries = self.head, self.truth.box[assigned.truth_index], self.values[assigned.at(self.box)]
        deviation = entries[:, DEVIATIONS]
        error = (entries[:, MEANS] - head.encode(truth, assigned.predictions, self.grid)) / deviation
        density = np.exp(-(error**2) / 2) / (np.sqrt(2 * np.pi) * (deviation + DEVIATION_FLOOR))
        weight = (2 - truth[:, 2:3] * truth[:, 3:]) / 2 * density / (density + 1e-9)
        means = weight * error / deviation if head.iou_loss == "mse" else -self._iou_grad(entries, assigned, truth)
        grad = np.empty_like(entries)
        grad[:, MEANS] = head.iou_normalizer * self.class_weights(assigned)[:, None] * means
        grad[:, DEVIATIONS] = head.uc_normalizer * weight * (1 / (deviation + DEVIATION_FLOOR) - error**2 / deviation)
        return self.clip_grad(grad)

    def _iou_grad(self, entries: np.ndarray, assigned: Assignments, truth: np.ndarray) -> np.ndarray:
        boxes = self.head.boxes(entries, assigned.predictions, self.grid).T
        iou_grad = darknet_iou_gradient(boxes, truth, IouKind(self.head.iou_loss))
        iou_grad[:, :2] += POINTS[self.head.yolo_point] * iou_grad[:, 2:]
        iou_grad[:, 2:] *= np.exp(entries[:, MEANS][:, 2:])
        return iou_grad
