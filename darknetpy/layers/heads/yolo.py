"""[yolo]: the head of YOLOv3 and its successors."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from darknetpy.boxes import IouKind, box_iou, darknet_iou_gradient
from darknetpy.graph.graph import Tensor
from darknetpy.graph.losses import BoxLoss, YoloSettings, YoloTruth
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.anchored import focal_weight
from darknetpy.layers.heads.assign import Assignments
from darknetpy.layers.heads.base import LossContext, Size
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.heads.yolo_loss import MIN_CLASS_TO_IGNORE, YoloLoss
from darknetpy.layers.options import Dialect, Source, option


@register("yolo")
class Yolo(YoloBase):
    """The head of YOLOv3 to YOLOv7."""

    ignored = (
        "dets_for_show",
        "dets_for_track",
        "embedding_layer",
        "sim_thresh",
        "track_ciou_norm",
        "track_history_size",
    )

    new_coords: bool = option(False, "Scaled-YOLOv4 decoding: the input is already logistic, and size = 4t² x anchor")
    focal_loss: bool = option(False, "Use focal loss for the classes")
    show_details: bool = option(True, "If 0, report the sum of squared gradients as the loss, for any `iou_loss`")
    ignore_needs_class: bool = True  # `ignore_thresh` applies only if some class scores above MIN_CLASS_TO_IGNORE
    sums_box_grads: bool = True  # if False, a prediction keeps only the gradient of its last assigned box

    def resolve(self, source: Source, dialect: Dialect) -> Self:
        is_later_fork = dialect is not Dialect.PJREDDIE
        return replace(super().resolve(source, dialect), ignore_needs_class=is_later_fork, sums_box_grads=is_later_fork)

    def forward(self, context: Context) -> Tensor:
        prediction_layer = context.layers[context.index - 1] if context.index else None
        if self.new_coords and getattr(prediction_layer, "activation", None) == "linear":
            context.warn("new_coords", "new_coords=1 follows a linear layer; give that layer activation=logistic")
        logistic = not self.new_coords
        return self._activate_entries(context, (logistic, logistic, False, False), (logistic, logistic), self.scale_x_y)

    def _decode_size(self, entries: np.ndarray) -> np.ndarray:
        return 4 * entries**2 if self.new_coords else np.exp(entries)

    def _encode_size(self, ratios: np.ndarray) -> np.ndarray:
        return np.sqrt(ratios / 4) if self.new_coords else np.log(ratios)

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        return _YoloLoss(self, output, targets, context).run()

    @property
    def reports_iou(self) -> bool:
        return self.iou_loss != "mse" and self.show_details

    @property
    def has_loss_kernel(self) -> bool:
        """Only the NumPy code has these rare options."""
        return not self.focal_loss and self.truth_thresh >= 1 and self.loss_weight is None

    def loss_settings(self, output: Tensor, input_size: Size) -> YoloSettings:
        special = {
            "anchors": self.grid(output.nchw, input_size).anchors,
            "box_loss": BoxLoss[self.iou_loss.upper()],
            "averages_box_grads": self.iou_thresh < 1,
            "min_class_to_ignore": MIN_CLASS_TO_IGNORE,
            "cls_normalizer": self.cls_normalizer if self.counters_per_class else 1.0,
            "max_delta": math.inf if self.max_delta is None else self.max_delta,
        }
        return YoloSettings._make(
            special[key] if key in special else getattr(self, key) for key in YoloSettings._fields
        )

    def assigned_truth(self, output: Tensor, targets: Targets, input_size: Size) -> YoloTruth:
        truth = self.ground_truth(targets)
        assigned = self.assign(truth, self.grid(output.nchw, input_size), input_size)
        return YoloTruth(*truth, assigned.predictions, assigned.truth_index)


class _YoloLoss(YoloLoss[Yolo]):
    def can_ignore(self, matched: Assignments) -> np.ndarray:
        return super().can_ignore(matched) | (not self.head.ignore_needs_class)

    def ignore(self, matched: Assignments, iou: np.ndarray) -> None:
        grad = self.objectness_grad(matched, iou) if self.head.objectness_smooth else 0
        self.grad[matched.at(self.objectness)] = grad

    def box_grad(self, assigned: Assignments) -> np.ndarray:
        head, truth, entries = self.head, self.truth.box[assigned.truth_index], self.values[assigned.at(self.box)]
        weight = head.iou_normalizer * self.class_weights(assigned)[:, None]
        if head.iou_loss == "mse":
            return (
                weight
                * (2 - truth[:, 2:3] * truth[:, 3:])
                * (entries - head.encode(truth, assigned.predictions, self.grid))
            )
        boxes = head.boxes(entries, assigned.predictions, self.grid).T
        boxes[:, 2:][boxes[:, 2:] == 0] = 1
        iou_grad = darknet_iou_gradient(boxes, truth, IouKind(head.iou_loss))
        if not head.new_coords:
            iou_grad[:, 2:] *= np.exp(entries[:, 2:])
        return self.clip_grad(-weight * iou_grad)

    def write_box_grad(self, assigned: Assignments, grad: np.ndarray) -> None:
        if not self.head.sums_box_grads:
            self.grad[assigned.at(self.box)] = 0
        super().write_box_grad(assigned, grad)

    def write_objectness_grad(self, assigned: Assignments) -> None:
        if self.head.objectness_smooth:
            assigned = assigned.take(self.grad[assigned.at(self.objectness)] == 0)
        super().write_objectness_grad(assigned)

    def first_class_grad(self, values: np.ndarray, true: tuple[np.ndarray, ...], true_grad: np.ndarray) -> np.ndarray:
        if not self.head.focal_loss:
            return super().first_class_grad(values, true, true_grad)
        grad = values.copy()
        grad[true] -= 1
        return grad * focal_weight(values[true])[:, None]

    def needs_averaging(self) -> np.ndarray:
        return self.has_grad & (self.grad[..., self.objectness] != 0) & (self.head.iou_thresh < 1)

    def cost(self) -> float:
        head, assigned = self.head, self.assigned
        if not head.reports_iou:
            return super().cost()
        boxes = head.boxes(self.values[assigned.at(self.box)], assigned.predictions, self.grid).T
        iou = box_iou(
            boxes, self.truth.box[assigned.truth_index], IouKind.GIOU if head.iou_loss == "giou" else IouKind.IOU
        )
        return (
            head.iou_normalizer * float((1 - iou).sum()) / max(len(iou), 1)
            + head.obj_normalizer * self.squared_grads()[1]
        )
