"""Greedy non-maximum suppression (NMS): a box removes the lower-scoring boxes of its class that overlap it."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from darknetpy.boxes import max_centre_distance
from darknetpy.jit.kernel import inline, kernel
from darknetpy.jit.kinds import Floats, Ints
from darknetpy.layers.heads.base import Candidates

PLAIN_IOU = -1.0  # the value of `power` that turns off the distance penalty of DIoU-NMS
BOXES_PER_CELL = 8


class Grid(NamedTuple):
    """The kept boxes by the cell of their centre, so that a box in a dense image is compared only with those nearby."""

    side: int
    reach: float  # how far a rival's centre can be, in sides of the box
    latest: Ints  # each cell's last box, as a place in `kept`, or -1
    earlier: Ints  # for each place, the one before it in the same cell


def grid_for(boxes: int, iou_limit: float) -> Grid:
    side, reach = isqrt(boxes // BOXES_PER_CELL) + 1, max_centre_distance(min(iou_limit, 0.5))
    return Grid(side, reach, np.full(side**2, -1, np.int32), np.empty(boxes, np.int32))


def non_max_suppression(
    found: Candidates, iou_limit: float, distance_power: float | None, max_per_class: int | None = None
) -> Candidates:
    """Return one image's remaining boxes, best first. A `distance_power` selects DIoU-NMS with that exponent."""
    ranked = found.take(np.lexsort((-found.score, found.class_id)))
    boxes, classes = np.ascontiguousarray(ranked.box, np.float32), ranked.class_id.astype(np.int32)
    kept = np.full(len(classes), -1, np.int32)
    power = PLAIN_IOU if distance_power is None else distance_power
    grid = grid_for(len(kept), iou_limit)
    keep_greedily.run(1, boxes, classes, kept, len(kept), max_per_class or len(kept), iou_limit, power, grid)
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
    grid: Grid,
) -> None:
    """Write the indices of the kept boxes to the start of `kept`. The boxes are sorted by class, then best first."""
    first = end = 0  # this class's part of `kept`
    for index in range(count):
        if index and classes[index] != classes[index - 1]:
            first = end
        box, survives = boxes + 4 * index, end - first < max_per_class
        left, right = (
            _cell(grid, box[0] - grid.reach * box[2], 0),
            _cell(grid, box[0] + grid.reach * box[2], grid.side - 1),
        )
        top, bottom = (
            _cell(grid, box[1] - grid.reach * box[3], 0),
            _cell(grid, box[1] + grid.reach * box[3], grid.side - 1),
        )
        if (right - left + 1) * (bottom - top + 1) >= end - first:  # There are fewer rivals than cells to search.
            other = first
            while survives and other < end:
                survives = not _suppresses(boxes + 4 * kept[other], box, iou_limit, power)
                other += 1
        else:
            for row in range(top, bottom + 1):
                for column in range(left, right + 1 if survives else left):
                    other = int(grid.latest[row * grid.side + column])
                    while survives and other >= first:
                        survives = not _suppresses(boxes + 4 * kept[other], box, iou_limit, power)
                        other = int(grid.earlier[other])
        if survives:
            cell = _cell(grid, box[1], 0) * grid.side + _cell(grid, box[0], 0)
            kept[end], grid.earlier[end], grid.latest[cell] = index, grid.latest[cell], end
            end += 1


@inline
def _cell(grid: Grid, position: float, if_nan: int) -> int:
    """Return the row or column of a position in image fractions. The outer cells also hold what lies beyond them."""
    if position > 0:
        return min(int(position * grid.side), grid.side - 1) if position < 1 else grid.side - 1
    return 0 if position <= 0 else if_nan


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
