"""Which of an image's detections are right, by COCO's rule or by Pascal VOC's."""

from typing import NamedTuple

import numpy as np

from darknetpy.layers.heads.overlap import overlap

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
BITS = 1 << np.arange(len(IOU_LEVELS))  # bit n of a verdict is for IoU level n

Verdicts = tuple[np.ndarray, np.ndarray]  # of each detection: right, and ignored


class Truths(NamedTuple):
    class_id: np.ndarray
    box: np.ndarray
    optional: np.ndarray  # difficult objects and crowds, which need not be found
    crowd: np.ndarray

    @classmethod
    def of(cls, boxes: np.ndarray, difficult: np.ndarray, crowds: np.ndarray) -> "Truths":
        rows, crowd = np.concatenate([boxes, crowds]), np.arange(len(boxes) + len(crowds)) >= len(boxes)
        optional = np.concatenate([difficult, crowd[len(boxes) :]])
        return cls(rows[:, 0].astype(np.intp), rows[:, 1:].astype(np.float64), optional, crowd)

    def take(self, which: np.ndarray) -> "Truths":
        return Truths(*(field[which] for field in self))

    def overlaps(self, boxes: np.ndarray) -> np.ndarray:
        """IoU, by detection and truth; for a crowd, the share of the detection that lies in it."""
        boxes = boxes[:, None].astype(np.float64)
        iou = overlap(boxes, self.box)
        if self.crowd.any():
            own, theirs = boxes[..., 2:].prod(axis=-1), self.box[:, 2:].prod(axis=-1)
            iou = np.where(self.crowd, iou * (own + theirs) / (1 + iou) / np.where(own > 0, own, np.inf), iou)
        return iou


def match_coco(iou: np.ndarray, truths: Truths) -> Verdicts:
    """At each level, each detection in turn takes the free truth that it overlaps most; an optional one comes last."""
    right, ignored = np.zeros((2, len(iou)), np.uint16)
    free = np.ones((len(IOU_LEVELS), len(truths.box)), bool)
    levels = np.arange(len(IOU_LEVELS))
    for detection in np.flatnonzero(iou.max(axis=1) >= IOU_LEVELS[0]):
        eligible = free & (iou[detection] >= IOU_LEVELS[:, None])
        merit = np.where(eligible, iou[detection] + ~truths.optional, 0)
        best = len(truths.box) - 1 - merit[:, ::-1].argmax(axis=1)  # the last on ties, as in pycocotools
        matched = eligible[levels, best]
        free[levels, best] &= ~matched | truths.crowd[best]
        right[detection] = BITS[matched & ~truths.optional[best]].sum()
        ignored[detection] = BITS[matched & truths.optional[best]].sum()
    return right, ignored


def match_voc(iou: np.ndarray, truths: Truths) -> Verdicts:
    """A detection has one chance, at the truth that it overlaps most. A crowd excuses those that hit nothing else."""
    right, ignored = np.zeros((2, len(iou)), np.uint16)
    taken = np.zeros(len(truths.box), np.uint16)
    for detection in np.flatnonzero(iou.max(axis=1) >= IOU_LEVELS[0]):
        objects, crowds = iou[detection] * ~truths.crowd, iou[detection] * truths.crowd
        best = objects.argmax()
        reached, excused = (np.uint16(BITS[value >= IOU_LEVELS].sum()) for value in (objects[best], crowds.max()))
        ignored[detection] = excused & ~reached
        if truths.optional[best]:
            ignored[detection] |= reached
        else:
            right[detection] = reached & ~taken[best]
            taken[best] |= reached
    return right, ignored


def confusions(class_id: np.ndarray, boxes: np.ndarray, truths: Truths, background: int) -> list[tuple[int, int]]:
    """Pairs of a true and a predicted class, at IoU 0.5. Detections come best first, and prefer their own class."""
    iou, free, pairs = truths.overlaps(boxes), np.ones(len(truths.box), bool), []
    left = list(range(len(boxes)))
    for same_class in (True, False):
        waiting, left = left, []
        for detection in waiting:
            eligible = (
                free & (iou[detection] >= IOU_LEVELS[0]) & ((truths.class_id == class_id[detection]) == same_class)
            )
            if not eligible.any():
                left.append(detection)
                continue
            best = np.where(eligible, iou[detection] + ~truths.optional, 0).argmax()
            free[best] = truths.crowd[best]
            if not truths.optional[best]:
                pairs.append((int(truths.class_id[best]), int(class_id[detection])))
    missed = truths.class_id[free & ~truths.optional].tolist()
    return pairs + [(background, int(class_id[i])) for i in left] + [(true, background) for true in missed]
