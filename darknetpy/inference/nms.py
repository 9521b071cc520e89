"""Greedy suppression: within an image and a class, a box removes the weaker ones that overlap it."""

import numpy as np

from darknetpy.jit.kernel import Floats, Ints, inline, kernel
from darknetpy.layers.heads.base import Candidates

PLAIN_IOU = -1.0


def non_max_suppression(
    found: Candidates, limit: float, distance_power: float | None, most: int | None = None
) -> Candidates:
    """The survivors of one image, best first. Only the best `most` of each class are sought."""
    ranked = found.take(np.lexsort((-found.score, found.class_id)))
    boxes, classes = np.ascontiguousarray(ranked.box, np.float32), ranked.class_id.astype(np.int32)
    kept = np.full(len(classes), -1, np.int32)
    power = PLAIN_IOU if distance_power is None else distance_power
    keep_greedily.run(1, boxes, classes, kept, len(kept), most or len(kept), limit, power)
    survivors = kept[kept >= 0]
    return ranked.take(survivors[np.argsort(-ranked.score[survivors], kind="stable")])


@kernel
def keep_greedily(
    job: int,
    scratch: Floats,
    boxes: Floats,
    classes: Ints,
    kept: Ints,
    count: int,
    most: int,
    limit: float,
    power: float,
) -> None:
    """List the survivors at the start of `kept`. The boxes come class by class, best first."""
    first = end = 0  # this class's part of `kept`
    for index in range(count):
        if index and classes[index] != classes[index - 1]:
            first = end
        survives = end - first < most
        rival = first
        while survives and rival < end:
            survives = not _too_close(boxes + 4 * kept[rival], boxes + 4 * index, limit, power)
            rival += 1
        if survives:
            kept[end] = index
            end += 1


@inline
def _too_close(a: Floats, b: Floats, limit: float, power: float) -> bool:
    dx, dy = abs(a[0] - b[0]), abs(a[1] - b[1])
    width, height = min((a[2] + b[2]) / 2 - dx, a[2], b[2]), min((a[3] + b[3]) / 2 - dy, a[3], b[3])
    if width <= 0 or height <= 0:
        return False
    iou = width * height / (a[2] * a[3] + b[2] * b[3] - width * height)
    if iou > limit and power != PLAIN_IOU:
        diagonal = (a[2] + b[2] - width) ** 2 + (a[3] + b[3] - height) ** 2
        iou -= ((dx * dx + dy * dy) / diagonal) ** power
    return iou > limit
