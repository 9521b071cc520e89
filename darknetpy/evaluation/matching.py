"""Which of an image's detections are right, by COCO's rule or by Pascal VOC's."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.layers.heads.base import Candidates

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
BITS = 1 << np.arange(len(IOU_LEVELS))  # bit n of a verdict is for IoU level n

Verdicts = tuple[np.ndarray, np.ndarray]  # of each detection: right, and ignored
_REACH = 0.51  # at IoU 0.5 a detection's centre lies within half a side of the object's; the rest is for rounding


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


class Hit(NamedTuple):
    """An object that a detection overlaps by 0.5 or more. Of two hits, COCO's rule prefers the greater."""

    is_required: bool
    iou: float  # for a crowd, the share of the detection that lies in it
    row: int  # of the ground truth
    is_crowd: bool
    is_same_class: bool
    levels: int  # the BITS that `iou` reaches


Hits = dict[int, list[Hit]]  # by detection, best first; most detections have none and are left out


def find_hits(found: Candidates, truths: ImageGroundTruth) -> Hits:
    """Each object is compared only with the detections near it, as a dense image has too many pairs."""
    boxes, hits = found.box.astype(np.float64), defaultdict(list)
    by_x = np.argsort(boxes[:, 0])
    xs, ys = boxes[by_x, 0], boxes[by_x, 1]
    for row, (class_id, box, optional, crowd) in enumerate(zip(*truths, strict=True)):
        column = slice(*xs.searchsorted([box[0] - _REACH * box[2], box[0] + _REACH * box[2]]))
        near = by_x[column][abs(ys[column] - box[1]) <= _REACH * box[3]]
        iou = box_iou(boxes[near], box)
        if crowd:
            own = boxes[near, 2:].prod(axis=1)
            iou = iou * (own + box[2:].prod()) / (1 + iou) / np.where(own > 0, own, np.inf)
        close = iou >= IOU_LEVELS[0]
        near, iou = near[close], iou[close]
        columns = near, iou, found.class_id[near] == class_id, (1 << IOU_LEVELS.searchsorted(iou, "right")) - 1
        for detection, value, is_same_class, levels in zip(*(each.tolist() for each in columns), strict=True):
            hits[detection].append(Hit(not optional, value, row, bool(crowd), is_same_class, levels))
    return dict(sorted(hits.items()))


def match_coco(hits: Hits, detections: int) -> Verdicts:
    """At each level, each detection in turn takes the free object that it overlaps most; an optional one comes last."""
    right, ignored = np.zeros((2, detections), np.uint16)
    taken = defaultdict[int, int](int)
    for detection, own in hits.items():
        matched = 0
        for hit in sorted((hit for hit in own if hit.is_same_class), reverse=True):  # the last on ties, as pycocotools
            won = hit.levels & ~matched & ~taken[hit.row]
            matched |= won
            taken[hit.row] |= 0 if hit.is_crowd else won
            (right if hit.is_required else ignored)[detection] |= won
    return right, ignored


def match_voc(hits: Hits, detections: int) -> Verdicts:
    """A detection has one chance, at the object that it overlaps most. A crowd excuses those that hit nothing else."""
    right, ignored = np.zeros((2, detections), np.uint16)
    taken = defaultdict[int, int](int)
    for detection, own in hits.items():
        excused = max((hit.levels for hit in own if hit.is_same_class and hit.is_crowd), default=0)
        objects = [hit for hit in own if hit.is_same_class and not hit.is_crowd]
        best = max(objects, key=lambda hit: hit.iou, default=None)
        if best and best.is_required:
            right[detection], ignored[detection] = best.levels & ~taken[best.row], excused & ~best.levels
            taken[best.row] |= best.levels
        else:
            ignored[detection] = excused | (best.levels if best else 0)
    return right, ignored


def confusions(predicted: list[int], hits: Hits, truths: ImageGroundTruth, background: int) -> list[tuple[int, int]]:
    """Pairs of a true and a predicted class, at IoU 0.5, for the best detections. They prefer their own class."""
    free, pairs = np.ones(len(truths.box), bool), []
    left = list(range(len(predicted)))
    for same_class in (True, False):
        waiting, left = left, []
        for detection in waiting:
            eligible = [hit for hit in hits.get(detection, ()) if free[hit.row] and hit.is_same_class == same_class]
            if not eligible:
                left.append(detection)
                continue
            best = max(eligible, key=lambda hit: (hit.is_required, hit.iou))
            free[best.row] = best.is_crowd
            if best.is_required:
                pairs.append((int(truths.class_id[best.row]), predicted[detection]))
    missed = truths.class_id[free & ~truths.optional].tolist()
    return pairs + [(background, predicted[i]) for i in left] + [(true, background) for true in missed]
