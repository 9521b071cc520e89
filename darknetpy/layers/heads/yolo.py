"""[yolo]: the head of YOLOv3 and its successors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from darknetpy.boxes import IouKind, box_iou, darknet_iou_gradient
from darknetpy.graph.graph import Tensor
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.anchored import focal_weight
from darknetpy.layers.heads.assign import Assignments
from darknetpy.layers.heads.base import LossContext
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.layers.heads.yolo_loss import YoloLoss
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Dialect, Source, option


@register("yolo")
@dataclass(frozen=True, kw_only=True)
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

    new_coords: bool = option(False, "The layer before applies the logistic function, and a side is 4t² anchors")
    focal_loss: bool = option(False, "Weigh down classes that are already right")
    show_details: bool = option(True, "0 makes the reported cost the sum of squared gradients, under any `iou_loss`")
    gates_by_class: bool = True  # `ignore_thresh` spares only boxes that believe in some class
    adds_boxes: bool = True  # otherwise the last truth of a slot wins

    def resolve(self, source: Source, net: NetOptions) -> Self:
        later_fork = net.dialect is not Dialect.PJREDDIE
        return replace(super().resolve(source, net), gates_by_class=later_fork, adds_boxes=later_fork)

    def forward(self, context: Context) -> Tensor:
        prediction_layer = context.layers[context.index - 1] if context.index else None
        if self.new_coords and getattr(prediction_layer, "activation", None) == "linear":
            context.warn("new_coords", "new_coords=1 follows a linear layer; give that layer activation=logistic")
        logistic = not self.new_coords
        return self._squash(context, (logistic, logistic, False, False), (logistic, logistic), self.scale_x_y)

    def _growth(self, entries: np.ndarray) -> np.ndarray:
        return 4 * entries**2 if self.new_coords else np.exp(entries)

    def _inverse_growth(self, multiples: np.ndarray) -> np.ndarray:
        return np.sqrt(multiples / 4) if self.new_coords else np.log(multiples)

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        return _YoloLoss(self, output, truths, context).run()


class _YoloLoss(YoloLoss[Yolo]):
    def may_be_spared(self, near: Assignments) -> np.ndarray:
        return super().may_be_spared(near) | (not self.head.gates_by_class)

    def spare(self, near: Assignments, iou: np.ndarray) -> None:
        slopes = self.objectness_slopes(near, iou) if self.head.objectness_smooth else 0
        self.slopes[near.at(self.objectness)] = slopes

    def box_slopes(self, claims: Assignments) -> np.ndarray:
        head, truth, entries = self.head, self.truth.box[claims.truth], self.values[claims.at(self.box)]
        weight = head.iou_normalizer * self.class_weights(claims)[:, None]
        if head.iou_loss == "mse":
            return weight * (2 - truth[:, 2:3] * truth[:, 3:]) * (entries - head.encode(truth, claims.slots, self.grid))
        boxes = head.boxes(entries, claims.slots, self.grid).T
        boxes[:, 2:][boxes[:, 2:] == 0] = 1
        ascent = darknet_iou_gradient(boxes, truth, IouKind(head.iou_loss))
        if not head.new_coords:
            ascent[:, 2:] *= np.exp(entries[:, 2:])
        return self.limited(-weight * ascent)

    def box_grad(self, claims: Assignments, slopes: np.ndarray) -> None:
        if not self.head.adds_boxes:
            self.slopes[claims.at(self.box)] = 0
        super().box_grad(claims, slopes)

    def objectness_grad(self, claims: Assignments) -> None:
        if self.head.objectness_smooth:
            claims = claims.take(self.slopes[claims.at(self.objectness)] == 0)
        super().objectness_grad(claims)

    def fresh_class_slopes(self, values: np.ndarray, true: tuple[np.ndarray, ...], at_true: np.ndarray) -> np.ndarray:
        if not self.head.focal_loss:
            return super().fresh_class_slopes(values, true, at_true)
        slopes = values.copy()
        slopes[true] -= 1
        return slopes * focal_weight(values[true])[:, None]

    def sharing(self) -> np.ndarray:
        return self.touched & (self.slopes[..., self.objectness] != 0) & (self.head.iou_thresh < 1)

    def cost(self) -> float:
        head, claims = self.head, self.claims
        if head.iou_loss == "mse" or not head.show_details:
            return super().cost()
        boxes = head.boxes(self.values[claims.at(self.box)], claims.slots, self.grid).T
        fit = box_iou(boxes, self.truth.box[claims.truth], IouKind.GIOU if head.iou_loss == "giou" else IouKind.IOU)
        return head.iou_normalizer * float((1 - fit).sum()) / max(len(fit), 1) + head.obj_normalizer * self.squares()[1]
