"""The loss that [yolo] and [Gaussian_yolo] share.

Darknet defines this loss by the gradient that it writes, and later writes depend on earlier ones. The order is:
1. Every prediction is treated as background: its objectness is trained toward 0.
2. Predictions whose IoU with a ground-truth box is above `ignore_thresh` are exempted from step 1.
3. Those above `truth_thresh` are trained as positives.
4. The predictions assigned to each ground-truth box get box, objectness and class gradients.
5. A prediction that is trained on several classes has its box gradient divided by the number of those classes.
"""

from typing import Generic, TypeVar

import numpy as np

from darknetpy.layers.heads.assign import Assignments, all_predictions, best_matches, by_anchor
from darknetpy.layers.heads.base import LossContext, sum_of_squares
from darknetpy.layers.heads.targets import Targets
from darknetpy.layers.heads.yolo_base import YoloBase

MIN_CLASS_TO_IGNORE = 0.25  # a prediction is ignored only if one of its class scores is above this

HeadT = TypeVar("HeadT", bound=YoloBase)


class YoloLoss(Generic[HeadT]):
    """Computes one mini-batch's cost and gradient. `values` and `grad` view the output and gradient `by_anchor`."""

    def __init__(self, head: HeadT, output: np.ndarray, targets: Targets, context: LossContext) -> None:
        self.head = head
        self.gradient = np.zeros_like(output)
        self.values = by_anchor(output, len(head.own_anchors))
        self.grad = by_anchor(self.gradient, len(head.own_anchors))
        self.grid = head.grid(output.shape, context.input_size)
        self.truth = head.ground_truth(targets)
        self.assigned = head.assign(self.truth, self.grid, context.input_size)
        self.objectness = head.objectness
        self.box, self.classes = slice(head.objectness), slice(head.objectness + 1, None)
        self.has_grad = np.zeros(self.values.shape[:4], bool)  # whether a prediction has a box or class gradient

    def run(self) -> tuple[float, np.ndarray]:
        head, values = self.head, self.values
        boxes = head.boxes(values, all_predictions(values), self.grid)
        matched, iou = best_matches(boxes, self.truth, min(head.ignore_thresh, head.truth_thresh))
        self.grad[..., self.objectness] = head.obj_normalizer * values[..., self.objectness]
        ignored = (iou > head.ignore_thresh) & self.can_ignore(matched)
        self.ignore(matched.take(ignored), iou[ignored])
        if (positive := iou > head.truth_thresh).any():
            self._mark_positive(matched.take(positive), iou[positive])
        self._write_assigned_grads()
        self.average_box_grads()
        cost = self.cost()
        if head.delta_normalizer != 1:
            self.gradient *= head.delta_normalizer
        return cost, self.gradient

    def can_ignore(self, matched: Assignments) -> np.ndarray:
        return self.values[matched.at(self.classes)].max(axis=1) > MIN_CLASS_TO_IGNORE

    def ignore(self, matched: Assignments, iou: np.ndarray) -> None:
        """Remove the background loss of predictions whose IoU is above `ignore_thresh`."""
        raise NotImplementedError

    def box_grad(self, assigned: Assignments) -> np.ndarray:
        raise NotImplementedError

    def cost(self) -> float:
        return sum(self.squared_grads())

    def squared_grads(self) -> tuple[float, float]:
        """Return the sum of the squared box gradients, and that of the objectness and class gradients."""
        rows = self.grad[self.has_grad]
        rest = sum_of_squares(self.grad[..., self.objectness]) + sum_of_squares(rows[:, self.classes])
        return sum_of_squares(rows[:, self.box]), rest

    def class_weights(self, assigned: Assignments) -> np.ndarray:
        return self.head.class_weights[self.truth.class_id[assigned.truth_index]]

    def clip_grad(self, grad: np.ndarray) -> np.ndarray:
        finite, limit = np.where(np.isfinite(grad), grad, 0), self.head.max_delta
        return finite if limit is None else finite.clip(-limit, limit)

    def objectness_grad(self, assigned: Assignments, target: np.ndarray | float) -> np.ndarray:
        return self.head.obj_normalizer * (self.values[assigned.at(self.objectness)] - target)

    def write_box_grad(self, assigned: Assignments, grad: np.ndarray) -> None:
        self.grad[assigned.at(self.box)] += grad

    def write_objectness_grad(self, assigned: Assignments) -> None:
        self.grad[assigned.at(self.objectness)] = self.class_weights(assigned) * self.objectness_grad(assigned, 1)

    def write_class_grad(self, assigned: Assignments) -> None:
        """Write the class gradients. If an earlier assignment wrote the true class's, replace only that one."""
        true = np.arange(len(assigned.truth_index)), self.truth.class_id[assigned.truth_index]
        values, earlier = self.values[assigned.at(self.classes)], self.grad[assigned.at(self.classes)]
        has_earlier = earlier[true] != 0
        earlier[true] = self.class_weights(assigned) * (values[true] - (1 - self.head.label_smooth_eps / 2))
        first = self.first_class_grad(values, true, earlier[true])
        self.grad[assigned.at(self.classes)] = np.where(has_earlier[:, None], earlier, first)
        self.has_grad[assigned.predictions] = True

    def first_class_grad(self, values: np.ndarray, true: tuple[np.ndarray, ...], true_grad: np.ndarray) -> np.ndarray:
        """Return the gradients of all classes, for predictions whose true class has no gradient yet."""
        grad = values - self.head.label_smooth_eps / 2
        grad[true] = true_grad * (self.head.cls_normalizer if self.head.counters_per_class else 1)
        return grad

    def average_box_grads(self) -> None:
        """Divide each prediction's box gradient by the number of classes that it is trained toward."""
        predictions = np.nonzero(self.needs_averaging())
        rows = self.grad[predictions]
        # A negative gradient raises a class score, so it marks a class that the prediction is trained toward.
        rows[:, self.box] /= np.maximum(np.count_nonzero(rows[:, self.classes] < 0, axis=1), 1)[:, None]
        self.grad[predictions] = rows

    def needs_averaging(self) -> np.ndarray:
        return self.has_grad

    def _mark_positive(self, assigned: Assignments, iou: np.ndarray) -> None:
        smooth = self.head.objectness_smooth
        self.grad[assigned.at(self.objectness)] = self.objectness_grad(assigned, iou**2 if smooth else 1)
        self.write_class_grad(assigned)
        if smooth:
            true = assigned.at(self.classes.start + self.truth.class_id[assigned.truth_index])
            self.grad[true] = self.class_weights(assigned) * (self.values[true] - iou**2)
        self.write_box_grad(assigned, self.box_grad(assigned))

    def _write_assigned_grads(self) -> None:
        box_grad = self.box_grad(self.assigned)
        for indices in self.assigned.rounds():
            assigned = self.assigned.take(indices)
            self.write_box_grad(assigned, box_grad[indices])
            self.write_objectness_grad(assigned)
            self.write_class_grad(assigned)
