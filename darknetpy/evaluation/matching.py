"""Matches an image's detections to its ground truth, by the rules of COCO or Pascal VOC.

All ten IoU levels, 0.5 to 0.95, are matched at once: a set of levels is a bit mask, with bit n for level n.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from darknetpy.boxes import BoxSearch, box_iou
from darknetpy.layers.heads.base import Candidates

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
LEVEL_BITS = 1 << np.arange(len(IOU_LEVELS))

Matches = tuple[np.ndarray, np.ndarray]  # of each detection: right, and ignored


class ImageGroundTruth(NamedTuple):
    class_id: np.ndarray
    box: np.ndarray
    optional: np.ndarray  # difficult objects and crowds, which need not be found
    crowd: np.ndarray

    @classmethod
    def of(cls, boxes: np.ndarray, difficult: np.ndarray, crowds: np.ndarray) -> "ImageGroundTruth":
        rows, crowd = np.concatenate([boxes, crowds]), np.arange(len(boxes) + len(crowds)) >= len(boxes)
        optional = np.concatenate([difficult, crowd[len(boxes) :]])
        return cls(rows[:, 0].astype(np.intp), rows[:, 1:].astype(np.float64), optional, crowd)


class Overlap(NamedTuple):
    """A ground-truth box that a detection overlaps by IoU 0.5 or more. Tuple order is COCO's order of preference."""

    is_required: bool
    iou: float  # for a crowd, the fraction of the detection that lies inside it
    row: int  # of the ground truth
    is_crowd: bool
    is_same_class: bool
    levels: int  # the levels that `iou` reaches


Overlaps = dict[int, list[Overlap]]  # by detection, best first; most detections have none and are left out


def find_overlaps(found: Candidates, ground_truth: ImageGroundTruth) -> Overlaps:
    boxes, overlaps = found.box.astype(np.float64), defaultdict(list)
    search = BoxSearch(boxes, IOU_LEVELS[0])
    for row, (class_id, box, optional, crowd) in enumerate(zip(*ground_truth, strict=True)):
        near = search.near(box)
        iou = box_iou(boxes[near], box)
        if crowd:
            own = boxes[near, 2:].prod(axis=1)
            iou = iou * (own + box[2:].prod()) / (1 + iou) / np.where(own > 0, own, np.inf)
        close = iou >= IOU_LEVELS[0]
        near, iou = near[close], iou[close]
        columns = near, iou, found.class_id[near] == class_id, (1 << IOU_LEVELS.searchsorted(iou, "right")) - 1
        for detection, value, is_same_class, levels in zip(*(each.tolist() for each in columns), strict=True):
            overlaps[detection].append(Overlap(not optional, value, row, bool(crowd), is_same_class, levels))
    return dict(sorted(overlaps.items()))


def match_coco(overlaps: Overlaps, detections: int) -> Matches:
    """Match each detection to the unmatched box of its class with the highest IoU. Optional boxes come last."""
    correct, ignored = np.zeros((2, detections), np.uint16)
    taken = defaultdict[int, int](int)
    for detection, own in overlaps.items():
        matched = 0
        for overlap in sorted(
            (o for o in own if o.is_same_class), reverse=True
        ):  # as in pycocotools, the last wins ties
            won = overlap.levels & ~matched & ~taken[overlap.row]
            matched |= won
            taken[overlap.row] |= 0 if overlap.is_crowd else won
            (correct if overlap.is_required else ignored)[detection] |= won
    return correct, ignored


def match_voc(overlaps: Overlaps, detections: int) -> Matches:
    """Match each detection only to the box of its class with the highest IoU. Ignore a miss that lies in a crowd."""
    correct, ignored = np.zeros((2, detections), np.uint16)
    taken = defaultdict[int, int](int)
    for detection, own in overlaps.items():
        excused = max((overlap.levels for overlap in own if overlap.is_same_class and overlap.is_crowd), default=0)
        objects = [overlap for overlap in own if overlap.is_same_class and not overlap.is_crowd]
        best = max(objects, key=lambda overlap: overlap.iou, default=None)
        if best and best.is_required:
            correct[detection], ignored[detection] = best.levels & ~taken[best.row], excused & ~best.levels
            taken[best.row] |= best.levels
        else:
            ignored[detection] = excused | (best.levels if best else 0)
    return correct, ignored
