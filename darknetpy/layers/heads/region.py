"""[region]: the head of YOLOv2."""

from dataclasses import replace
from typing import Self

import numpy as np

from darknetpy.boxes import box_iou, size_iou
from darknetpy.formats.tree import Tree
from darknetpy.graph.graph import Tensor
from darknetpy.graph.ops import Softmax
from darknetpy.layers.base import Context, register
from darknetpy.layers.heads.anchored import AnchoredHead, Grid, focal_weight
from darknetpy.layers.heads.assign import Assignments, all_predictions, best_matches, by_anchor, cells_of
from darknetpy.layers.heads.base import LossContext, Size, sum_of_squares
from darknetpy.layers.heads.hierarchy import check_tree_size, load_tree, path_probabilities, path_targets, without_tree
from darknetpy.layers.heads.targets import GroundTruth, Targets
from darknetpy.layers.options import Dialect, Source, option

PRIOR_IMAGES = 12800  # images
PRIOR_WEIGHT = 0.01
TREE_THRESH = 0.5
OBJECTNESS, CLASSES = 4, slice(5, None)


@register("region")
class Region(AnchoredHead):
    """The head of YOLOv2. For the first 12,800 images, every predicted box is also pulled toward its anchor."""

    ignored = ("absolute", "log", "mask_scale", "sqrt")
    refused = {"background": 0, "coords": 4}

    anchors: tuple[float, ...] = option((), "Width and height of each anchor, in grid cells", minimum=0)
    max: int = option(200, "Maximum number of boxes in a training image", minimum=1, pjreddie=30)
    softmax: bool = option(False, "Apply a softmax to the classes; otherwise they are raw (pjreddie: logistic)")
    tree: str = option("", "Class hierarchy: a file of `name parent` lines; adjacent siblings share a softmax")
    bias_match: bool = option(False, "Assign each ground-truth box by the anchors' sizes, not the predicted sizes")
    rescore: bool = option(False, "The objectness target is the IoU instead of 1")
    thresh: float = option(0.5, "Predictions with a higher IoU get no background loss", minimum=0)
    classfix: int = option(
        0, "Class loss above `thresh`: 1 plain, 2 weighted by objectness. -1: objectness targets are IoUs", minimum=-1
    )
    focal_loss: bool = option(False, "Use focal loss for the classes")
    coord_scale: float = option(1.0, "Weight of the box loss")
    object_scale: float = option(1.0, "Weight of the objectness loss of assigned predictions")
    noobject_scale: float = option(1.0, "Weight of the objectness loss of the background")
    class_scale: float = option(1.0, "Weight of the class loss")
    hierarchy: Tree | None = None
    favours_small_boxes: bool = False
    logistic_classes: bool = False
    falls_back_to_root: bool = False

    def resolve(self, source: Source, dialect: Dialect) -> Self:
        pjreddie = dialect is Dialect.PJREDDIE
        return replace(
            super().resolve(source, dialect),
            hierarchy=load_tree(source, self.tree),
            favours_small_boxes=pjreddie,
            logistic_classes=pjreddie and not (self.softmax or self.tree),
            falls_back_to_root=pjreddie,
        )

    def forward(self, context: Context) -> Tensor:
        y = self._activate_entries(context, (True, True, False, False), (True, self.logistic_classes), 1.0)
        if self.hierarchy:
            check_tree_size(context, self.hierarchy, self.classes)
        elif self.tree:
            return without_tree(context, self.tree, y.shape)
        elif not self.softmax:
            return y
        sizes = self.hierarchy.group_sizes if self.hierarchy else (self.classes,)
        return context.graph.apply(Softmax(y.shape, sizes, CLASSES.start, self.num, y.shape.h * y.shape.w), y)

    def grid(self, nchw: tuple[int, ...], input_size: Size) -> Grid:
        return super().grid(nchw, (nchw[2], nchw[3]))

    def _min_objectness(self, thresh: float) -> float:
        if self.classfix == -1:
            return max(thresh, 0.5)
        raw_classes = not (self.softmax or self.tree or self.logistic_classes)
        return -np.inf if raw_classes else thresh  # a raw class value can exceed 1, and so raise the score

    def _scores(
        self, entries: np.ndarray, thresh: float, limit: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With a class hierarchy, give each box the deepest node whose probability is above TREE_THRESH."""
        if not self.hierarchy:
            return super()._scores(entries, thresh, limit)
        probability = path_probabilities(self.hierarchy, entries[:, CLASSES])
        if self.falls_back_to_root:
            probability = path_probabilities(self.hierarchy, probability)  # pjreddie multiplies along the path twice
        found = probability > TREE_THRESH
        node, has_node = self.classes - 1 - found[:, ::-1].argmax(axis=1), found.any(axis=1)
        rows = np.arange(len(entries))
        if self.falls_back_to_root:
            best_root = probability[:, : self.hierarchy.group_sizes[0]].argmax(axis=1)
            return rows, np.where(has_node, node, best_root), entries[:, OBJECTNESS]
        return rows[has_node], node[has_node], probability[rows, node][has_node]

    def _loss(self, output: np.ndarray, targets: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        gradient = np.zeros_like(output)
        values, grad = by_anchor(output, self.num), by_anchor(gradient, self.num)
        grid, truth = self.grid(output.shape, context.input_size), self.ground_truth(targets)
        boxes = self.boxes(values, all_predictions(values), grid)

        self._write_background_grad(values, grad, boxes, truth)
        if context.seen < PRIOR_IMAGES:
            grad[..., :4] = PRIOR_WEIGHT * (values[..., :4] - np.array([0.5, 0.5, 0, 0], values.dtype))
        assigned = self._assign(boxes, truth, grid)
        for indices in assigned.rounds():
            self._write_object_grad(values, grad, assigned.take(indices), truth, grid)
        for entry in (0, 1, OBJECTNESS):
            grad[..., entry] *= values[..., entry] * (1 - values[..., entry])
        return sum_of_squares(gradient), gradient

    def _write_background_grad(
        self, values: np.ndarray, grad: np.ndarray, boxes: np.ndarray, truth: GroundTruth
    ) -> None:
        grad[..., OBJECTNESS] = self.noobject_scale * values[..., OBJECTNESS]
        matched, iou = best_matches(boxes, truth, 0 if self.classfix == -1 else self.thresh)
        if self.classfix == -1:
            grad[matched.at(OBJECTNESS)] -= self.noobject_scale * iou
            return
        grad[matched.at(OBJECTNESS)] = 0
        if self.classfix > 0:
            weight = values[matched.at(OBJECTNESS)][:, None] if self.classfix == 2 else 1
            self._write_class_grad(values, grad, matched, truth, weight * self.class_scale)

    def _assign(self, boxes: np.ndarray, truth: GroundTruth, grid: Grid) -> Assignments:
        row, column = cells_of(truth.box[:, :2], grid.rows, grid.columns)
        sizes = grid.anchors if self.bias_match else np.moveaxis(boxes[2:, truth.image, row, column], 0, -1)
        anchor = size_iou(sizes, truth.box[:, None, 2:]).argmax(axis=1)
        return Assignments(truth.image, row, column, anchor, np.arange(len(anchor)))

    def _write_object_grad(
        self, values: np.ndarray, grad: np.ndarray, assigned: Assignments, truth: GroundTruth, grid: Grid
    ) -> None:
        predictions, box = assigned.predictions, truth.box[assigned.truth_index]
        entries = values[predictions]
        weight = self.coord_scale * (2 - box[:, 2:3] * box[:, 3:] if self.favours_small_boxes else 1)
        grad[assigned.at(self.coordinates)] = weight * (entries[:, :4] - self.encode(box, predictions, grid))
        target = box_iou(self.boxes(entries, predictions, grid).T, box) if self.rescore else 1
        grad[assigned.at(OBJECTNESS)] = self.object_scale * (entries[:, OBJECTNESS] - target)
        self._write_class_grad(values, grad, assigned, truth, self.class_scale)

    def _write_class_grad(
        self,
        values: np.ndarray,
        grad: np.ndarray,
        assigned: Assignments,
        truth: GroundTruth,
        weight: np.ndarray | float,
    ) -> None:
        classes, earlier = values[assigned.at(CLASSES)], grad[assigned.at(CLASSES)]
        is_true = truth.class_id[assigned.truth_index, None] == np.arange(self.classes)
        expected, rewritten = is_true.astype(classes.dtype), np.ones_like(is_true)
        if self.hierarchy:
            expected, rewritten = path_targets(self.hierarchy, expected)
        elif self.focal_loss:
            weight = weight * focal_weight(classes[is_true])[:, None]
        if self.logistic_classes:  # a prediction may then be trained on several classes
            rewritten = is_true | (earlier[:, :1] == 0)
        grad[assigned.at(CLASSES)] = np.where(rewritten, weight * (classes - expected), earlier)
