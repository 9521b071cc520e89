"""The steps that the losses of [yolo] and [Gaussian_yolo] share."""

from typing import Generic, TypeVar

import numpy as np

from darknetpy.layers.heads.assign import Assignments, all_predictions, best_matches, by_anchor
from darknetpy.layers.heads.base import LossContext, sum_of_squares
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase

CLASS_GATE = 0.25

HeadT = TypeVar("HeadT", bound=YoloBase)


class YoloLoss(Generic[HeadT]):
    """One mini-batch's gradient. Darknet writes it truth by truth, and later writes depend on earlier ones."""

    def __init__(self, head: HeadT, output: np.ndarray, truths: Targets, context: LossContext) -> None:
        self.head = head
        self.gradient = np.zeros_like(output)
        self.values = by_anchor(output, len(head.own_anchors))
        self.slopes = by_anchor(self.gradient, len(head.own_anchors))
        self.grid = head.grid(output, context.input_size)
        self.truth = head.truth(truths)
        self.claims = head.assign(self.truth, self.grid, context.input_size)
        self.box, self.objectness, self.classes = (
            slice(head.objectness),
            head.objectness,
            slice(head.objectness + 1, None),
        )
        self.touched = np.zeros(self.values.shape[:4], bool)  # slots with a box or class gradient

    def run(self) -> tuple[float, np.ndarray]:
        head, values = self.head, self.values
        boxes = head.boxes(values, all_predictions(values), self.grid)
        near, iou = best_matches(boxes, self.truth, min(head.ignore_thresh, head.truth_thresh))
        self.slopes[..., self.objectness] = head.obj_normalizer * values[..., self.objectness]
        spared = (iou > head.ignore_thresh) & self.may_be_spared(near)
        self.spare(near.take(spared), iou[spared])
        if (adopted := iou > head.truth_thresh).any():
            self._adopt(near.take(adopted), iou[adopted])
        self._teach_claims()
        self.share_boxes()
        cost = self.cost()
        if head.delta_normalizer != 1:
            self.gradient *= head.delta_normalizer
        return cost, self.gradient

    def may_be_spared(self, near: Assignments) -> np.ndarray:
        return self.values[near.at(self.classes)].max(axis=1) > CLASS_GATE

    def spare(self, near: Assignments, iou: np.ndarray) -> None:
        """Boxes that already overlap a truth well are no background."""
        raise NotImplementedError

    def box_slopes(self, claims: Assignments) -> np.ndarray:
        raise NotImplementedError

    def cost(self) -> float:
        return sum(self.squares())

    def squares(self) -> tuple[float, float]:
        """The sums of the squared gradients: of the boxes, and of the rest."""
        rows = self.slopes[self.touched]
        rest = sum_of_squares(self.slopes[..., self.objectness]) + sum_of_squares(rows[:, self.classes])
        return sum_of_squares(rows[:, self.box]), rest

    def class_weights(self, claims: Assignments) -> np.ndarray:
        return self.head.class_weights[self.truth.class_id[claims.truth]]

    def limited(self, slopes: np.ndarray) -> np.ndarray:
        finite, limit = np.where(np.isfinite(slopes), slopes, 0), self.head.max_delta
        return finite if limit is None else finite.clip(-limit, limit)

    def objectness_slopes(self, claims: Assignments, target: np.ndarray | float) -> np.ndarray:
        return self.head.obj_normalizer * (self.values[claims.at(self.objectness)] - target)

    def box_grad(self, claims: Assignments, slopes: np.ndarray) -> None:
        self.slopes[claims.at(self.box)] += slopes

    def objectness_grad(self, claims: Assignments) -> None:
        self.slopes[claims.at(self.objectness)] = self.class_weights(claims) * self.objectness_slopes(claims, 1)

    def class_grad(self, claims: Assignments) -> None:
        """A slot that has class gradients already keeps those of the other classes."""
        true = np.arange(len(claims.truth)), self.truth.class_id[claims.truth]
        values, kept = self.values[claims.at(self.classes)], self.slopes[claims.at(self.classes)]
        taught = kept[true] != 0
        kept[true] = self.class_weights(claims) * (values[true] - (1 - self.head.label_smooth_eps / 2))
        fresh = self.fresh_class_slopes(values, true, kept[true])
        self.slopes[claims.at(self.classes)] = np.where(taught[:, None], kept, fresh)
        self.touched[claims.slots] = True

    def fresh_class_slopes(self, values: np.ndarray, true: tuple[np.ndarray, ...], at_true: np.ndarray) -> np.ndarray:
        slopes = values - self.head.label_smooth_eps / 2
        slopes[true] = at_true * (self.head.cls_normalizer if self.head.counters_per_class else 1)
        return slopes

    def share_boxes(self) -> None:
        """Divide each slot's box gradient among the classes that it is learning."""
        slots = np.nonzero(self.sharing())
        rows = self.slopes[slots]
        rows[:, self.box] /= np.maximum(np.count_nonzero(rows[:, self.classes] < 0, axis=1), 1)[:, None]
        self.slopes[slots] = rows

    def sharing(self) -> np.ndarray:
        return self.touched

    def _adopt(self, claims: Assignments, iou: np.ndarray) -> None:
        smooth = self.head.objectness_smooth
        self.slopes[claims.at(self.objectness)] = self.objectness_slopes(claims, iou**2 if smooth else 1)
        self.class_grad(claims)
        if smooth:
            true = claims.at(self.classes.start + self.truth.class_id[claims.truth])
            self.slopes[true] = self.class_weights(claims) * (self.values[true] - iou**2)
        self.box_grad(claims, self.box_slopes(claims))

    def _teach_claims(self) -> None:
        box_slopes = self.box_slopes(self.claims)
        for turn in self.claims.turns():
            claims = self.claims.take(turn)
            self.box_grad(claims, box_slopes[turn])
            self.objectness_grad(claims)
            self.class_grad(claims)
