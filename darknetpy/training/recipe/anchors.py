"""Measuring how well a cfg's anchors match the dataset's boxes, and clustering new ones if they match badly."""

from typing import NamedTuple

import numpy as np

from darknetpy.boxes import size_iou
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.heads.yolo_base import YoloBase
from darknetpy.network.model import Model
from darknetpy.training.recipe.editor import CfgEditor

MIN_MEAN_IOU = 0.5
POOR_IOU, MAX_POOR = 0.3, 0.05  # at most this fraction of the boxes may match worse than this IoU
MIN_GAIN = 0.05
MAX_SIZES = 10_000
KMEANS_ROUNDS = 50


class AnchorFit(NamedTuple):
    mean_iou: float  # of each box with its best anchor, comparing sizes only
    poor: float  # the fraction of boxes below POOR_IOU

    @property
    def is_bad(self) -> bool:
        return self.mean_iou < MIN_MEAN_IOU or self.poor > MAX_POOR


def anchored_heads(model: Model) -> dict[int, AnchoredHead]:
    return {index: head for index, head in model.detector_heads.items() if isinstance(head, AnchoredHead)}


def anchor_fit(model: Model, sizes: np.ndarray) -> AnchorFit | None:
    """Score the anchors on box `sizes` in input pixels. A box whose best anchor is in no head's mask scores 0."""
    if not (len(sizes) and anchored_heads(model)):
        return None
    sizes, best = _sampled(sizes), []
    for index, head in anchored_heads(model).items():
        iou = size_iou(sizes[:, None], head.anchor_sizes * _unit(model, index))
        taken = iou.argmax(axis=1)[:, None] == np.arange(head.num)
        if isinstance(head, YoloBase):
            taken |= iou > head.iou_thresh
        best.append((iou * taken)[:, list(head.own_anchors)].max(axis=1))
    return _summary(np.max(best, axis=0))


def adapt_anchors(editor: CfgEditor, sizes: np.ndarray) -> None:
    """Replace badly matching anchors. Each head keeps its count, and the finest head gets the smallest."""
    model, is_pinned = editor.model, any(key in ("anchors", "mask", "num") for _, key in editor.pinned)
    if is_pinned or not ((old := anchor_fit(model, sizes)) and old.is_bad):
        return
    heads = dict(sorted(anchored_heads(model).items(), key=lambda item: -model.shapes[item[0]].w))
    counts = [len(head.own_anchors) for head in heads.values()]
    anchors = cluster_anchors(sizes, sum(counts))
    new = _summary(size_iou(_sampled(sizes)[:, None], anchors).max(axis=1))
    if new.mean_iou < old.mean_iou + MIN_GAIN and new.poor > old.poor - MIN_GAIN:
        return
    reason = f"mean IoU with the boxes {new.mean_iou:.2f}, was {old.mean_iou:.2f}"
    for (index, head), own in zip(heads.items(), np.split(np.arange(len(anchors)), np.cumsum(counts)), strict=False):
        if isinstance(head, YoloBase):
            text = ", ".join(f"{width:.0f},{height:.0f}" for width, height in anchors)
            if head.own_anchors != tuple(own):
                editor.set("mask", ",".join(map(str, own)), section=index + 1)
            editor.set("num", len(anchors), section=index + 1)
        else:
            text = ", ".join(f"{width:.3g},{height:.3g}" for width, height in anchors[own] / _unit(model, index))
        editor.set("anchors", text, reason, index + 1)


def _unit(model: Model, index: int) -> np.ndarray:
    """Return the size in input pixels of the unit that a head's anchors are given in."""
    (_, height, width), (_, rows, columns) = model.input_shape, model.shapes[index]
    return np.ones(2) if isinstance(model.layers[index], YoloBase) else np.array([width / columns, height / rows])


def cluster_anchors(sizes: np.ndarray, count: int) -> np.ndarray:
    """Run k-means with IoU, starting from area quantiles to need no seed. Return whole pixels, smallest first."""
    sizes = _sampled(sizes)
    sizes = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    anchors = sizes[(np.arange(0.5, count) / count * len(sizes)).astype(int)]
    for _ in range(KMEANS_ROUNDS):
        iou = size_iou(sizes[:, None], anchors)
        nearest = iou.argmax(axis=1)
        members = [sizes[nearest == anchor] for anchor in range(count)]
        worst_served = sizes[iou.max(axis=1).argmin()]
        anchors = np.array([np.exp(np.log(part).mean(axis=0)) if len(part) else worst_served for part in members])
    anchors = anchors.round().clip(1)
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def _sampled(sizes: np.ndarray) -> np.ndarray:
    return sizes if len(sizes) <= MAX_SIZES else np.random.default_rng(0).choice(sizes, MAX_SIZES, replace=False)


def _summary(best_ious: np.ndarray) -> AnchorFit:
    return AnchorFit(float(best_ious.mean()), float((best_ious < POOR_IOU).mean()))
