"""Greedy non-maximum suppression (NMS): a box removes the lower-scoring boxes of its class that overlap it."""

import numpy as np

from darknetpy.jit.kernel import Floats, Ints, inline, kernel
from darknetpy.layers.heads.base import Candidates

PLAIN_IOU = -1.0  # the value of `power` that turns off the distance penalty of DIoU-NMS


def non_max_suppression(
    found: Candidates, iou_limit: float, distance_power: float | None, max_per_class: int | None = None
) -> Candidates:
    """Return one image's remaining boxes, best first. A `distance_power` selects DIoU-NMS with that exponent."""
    ranked = found.take(np.lexsort((-found.score, found.class_id)))
    boxes, classes = np.ascontiguousarray(ranked.box, np.float32), ranked.class_id.astype(np.int32)
    kept = np.full(len(classes), -1, np.int32)
    power = PLAIN_IOU if distance_power is None else distance_power
    keep_greedily.run(1, boxes, classes, kept, len(kept), max_per_class or len(kept), iou_limit, power)
    survivors = kept[kept >= 0]
    return ranked.take(survivors[np.argsort(-ranked.score[survivors], kind="stable")])


def best_classes(found: Candidates) -> Candidates:
    """Keep only the best class of each box. A head lists the classes of one box next to each other."""
    is_first = np.ones(len(found.score), bool)
    is_first[1:] = (found.box[1:] != found.box[:-1]).any(axis=1)
    best = np.maximum.reduceat(found.score, np.flatnonzero(is_first))
    return found.take(found.score == best[is_first.cumsum() - 1])


def class_agnostic_nms(found: Candidates, iou_limit: float) -> Candidates:
    """Return the boxes that remain if a box also removes those of other classes, best first."""
    # The `image` field carries each box's index through NMS.
    one_class = found._replace(image=np.arange(len(found.score)), class_id=np.zeros_like(found.class_id))
    return found.take(non_max_suppression(one_class, iou_limit, None).image)


@kernel
def keep_greedily(
    job: int,
    scratch: Floats,
    boxes: Floats,
    classes: Ints,
    kept: Ints,
    count: int,
    max_per_class: int,
    iou_limit: float,
    power: float,
) -> None:
    """Write the indices of the kept boxes to the start of `kept`. The boxes are sorted by class, then best first."""
    first = end = 0  # this class's part of `kept`
    for index in range(count):
        if index and classes[index] != classes[index - 1]:
            first = end
        survives = end - first < max_per_class
        other = first
        while survives and other < end:
            survives = not _suppresses(boxes + 4 * kept[other], boxes + 4 * index, iou_limit, power)
            other += 1
        if survives:
            kept[end] = index
            end += 1


@inline
def _suppresses(a: Floats, b: Floats, iou_limit: float, power: float) -> bool:
    dx, dy = abs(a[0] - b[0]), abs(a[1] - b[1])
    width, height = min((a[2] + b[2]) / 2 - dx, a[2], b[2]), min((a[3] + b[3]) / 2 - dy, a[3], b[3])
    if width <= 0 or height <= 0:
        return False
    iou = width * height / (a[2] * a[3] + b[2] * b[3] - width * height)
    if iou > iou_limit and power != PLAIN_IOU:
        diagonal = (a[2] + b[2] - width) ** 2 + (a[3] + b[3] - height) ** 2
        iou -= ((dx * dx + dy * dy) / diagonal) ** power
    return iou > iou_limit
