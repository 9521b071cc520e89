"""[region]: the head of YOLOv2."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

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
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Dialect, Source, option

PRIOR_UNTIL = 12800  # images
PRIOR_WEIGHT = 0.01
TREE_THRESH = 0.5
OBJECTNESS, CLASSES = 4, slice(5, None)


@register("region")
@dataclass(frozen=True, kw_only=True)
class Region(AnchoredHead):
    """YOLOv2's head. For the first 12,800 images, every box is also drawn toward its anchor."""

    ignored = ("absolute", "log", "mask_scale", "sqrt")
    refused: ClassVar[Mapping[str, float | None]] = {"background": 0, "coords": 4}

    anchors: tuple[float, ...] = option((), "Width and height of each anchor, in grid cells", minimum=0)
    max: int = option(200, "Most boxes in one training image", minimum=1, pjreddie=30)
    softmax: bool = option(False, "Apply a softmax to the classes; otherwise they are raw (pjreddie: logistic)")
    tree: str = option("", "File of `name parent` lines: each run of equal parents is one softmax")
    bias_match: bool = option(False, "A truth goes to the anchor that fits it best, not to the best prediction")
    rescore: bool = option(False, "Objectness learns the IoU, not 1")
    thresh: float = option(0.5, "A box that overlaps a truth by more is not taught as background", minimum=0)
    classfix: int = option(
        0, "1: such a box learns the class; 2: weighted by objectness; -1: every box learns its IoU", minimum=-1
    )
    focal_loss: bool = option(False, "Weigh down classes that are already right")
    coord_scale: float = option(1.0, "Weight of the box")
    object_scale: float = option(1.0, "Weight of the objectness of a box that has an object")
    noobject_scale: float = option(1.0, "Weight of the other boxes' objectness")
    class_scale: float = option(1.0, "Weight of the classes")
    hierarchy: Tree | None = None
    favours_small_boxes: bool = False
    logistic_classes: bool = False
    always_names_a_node: bool = False

    def resolve(self, source: Source, net: NetOptions) -> Self:
        pjreddie = net.dialect is Dialect.PJREDDIE
        return replace(
            super().resolve(source, net),
            hierarchy=load_tree(source, self.tree),
            favours_small_boxes=pjreddie,
            logistic_classes=pjreddie and not (self.softmax or self.tree),
            always_names_a_node=pjreddie,
        )

    def forward(self, context: Context) -> Tensor:
        y = self._squash(context, (True, True, False, False), (True, self.logistic_classes), 1.0)
        if self.hierarchy:
            check_tree_size(context, self.hierarchy, self.classes)
        elif self.tree:
            return without_tree(context, self.tree, y.shape)
        elif not self.softmax:
            return y
        sizes = self.hierarchy.group_sizes if self.hierarchy else (self.classes,)
        return context.graph.apply(Softmax(y.shape, sizes, CLASSES.start, self.num, y.shape.h * y.shape.w), y)

    def grid(self, output: np.ndarray, input_size: Size) -> Grid:
        return super().grid(output, (output.shape[2], output.shape[3]))

    def _least_objectness(self, thresh: float) -> float:
        if self.classfix == -1:
            return max(thresh, 0.5)
        raw_classes = not (self.softmax or self.tree or self.logistic_classes)
        return -np.inf if raw_classes else thresh  # a raw value above 1 can lift the score over the objectness

    def _scores(self, entries: np.ndarray, thresh: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In a tree, a box gets the deepest node that is more likely than not."""
        if not self.hierarchy:
            return super()._scores(entries, thresh)
        likely = path_probabilities(self.hierarchy, entries[:, CLASSES])
        if self.always_names_a_node:
            likely = path_probabilities(self.hierarchy, likely)  # pjreddie multiplies along the path twice
        found = likely > TREE_THRESH
        node, has_node = self.classes - 1 - found[:, ::-1].argmax(axis=1), found.any(axis=1)
        rows = np.arange(len(entries))
        if self.always_names_a_node:
            best_root = likely[:, : self.hierarchy.group_sizes[0]].argmax(axis=1)
            return rows, np.where(has_node, node, best_root), entries[:, OBJECTNESS]
        return rows[has_node], node[has_node], likely[rows, node][has_node]

    def _loss(self, output: np.ndarray, truths: Targets, context: LossContext) -> tuple[float, np.ndarray]:
        gradient = np.zeros_like(output)
        values, slopes = by_anchor(output, self.num), by_anchor(gradient, self.num)
        grid, truth = self.grid(output, context.input_size), self.truth(truths)
        boxes = self.boxes(values, all_predictions(values), grid)

        self._teach_background(values, slopes, boxes, truth)
        if context.seen < PRIOR_UNTIL:
            slopes[..., :4] = PRIOR_WEIGHT * (values[..., :4] - np.array([0.5, 0.5, 0, 0], values.dtype))
        claims = self._assign(boxes, truth, grid)
        for turn in claims.turns():
            self._teach_objects(values, slopes, claims.take(turn), truth, grid)
        for entry in (0, 1, OBJECTNESS):
            slopes[..., entry] *= values[..., entry] * (1 - values[..., entry])
        return sum_of_squares(gradient), gradient

    def _teach_background(self, values: np.ndarray, slopes: np.ndarray, boxes: np.ndarray, truth: GroundTruth) -> None:
        slopes[..., OBJECTNESS] = self.noobject_scale * values[..., OBJECTNESS]
        near, iou = best_matches(boxes, truth, 0 if self.classfix == -1 else self.thresh)
        if self.classfix == -1:
            slopes[near.at(OBJECTNESS)] -= self.noobject_scale * iou
            return
        slopes[near.at(OBJECTNESS)] = 0
        if self.classfix > 0:
            weight = values[near.at(OBJECTNESS)][:, None] if self.classfix == 2 else 1
            self._teach_classes(values, slopes, near, truth, weight * self.class_scale)

    def _assign(self, boxes: np.ndarray, truth: GroundTruth, grid: Grid) -> Assignments:
        row, column = cells_of(truth.box[:, :2], grid.rows, grid.columns)
        sizes = grid.anchors if self.bias_match else np.moveaxis(boxes[2:, truth.image, row, column], 0, -1)
        anchor = size_iou(sizes, truth.box[:, None, 2:]).argmax(axis=1)
        return Assignments(truth.image, row, column, anchor, np.arange(len(anchor)))

    def _teach_objects(
        self, values: np.ndarray, slopes: np.ndarray, claims: Assignments, truth: GroundTruth, grid: Grid
    ) -> None:
        slots, box = claims.slots, truth.box[claims.truth]
        entries = values[slots]
        weight = self.coord_scale * (2 - box[:, 2:3] * box[:, 3:] if self.favours_small_boxes else 1)
        slopes[claims.at(self.coordinates)] = weight * (entries[:, :4] - self.encode(box, slots, grid))
        target = box_iou(self.boxes(entries, slots, grid).T, box) if self.rescore else 1
        slopes[claims.at(OBJECTNESS)] = self.object_scale * (entries[:, OBJECTNESS] - target)
        self._teach_classes(values, slopes, claims, truth, self.class_scale)

    def _teach_classes(
        self,
        values: np.ndarray,
        slopes: np.ndarray,
        claims: Assignments,
        truth: GroundTruth,
        weight: np.ndarray | float,
    ) -> None:
        classes, earlier = values[claims.at(CLASSES)], slopes[claims.at(CLASSES)]
        is_true = truth.class_id[claims.truth, None] == np.arange(self.classes)
        targets, rewritten = is_true.astype(classes.dtype), np.ones_like(is_true)
        if self.hierarchy:
            targets, rewritten = path_targets(self.hierarchy, targets)
        elif self.focal_loss:
            weight = weight * focal_weight(classes[is_true])[:, None]
        if self.logistic_classes:  # a slot may then hold several classes
            rewritten = is_true | (earlier[:, :1] == 0)
        slopes[claims.at(CLASSES)] = np.where(rewritten, weight * (classes - targets), earlier)
