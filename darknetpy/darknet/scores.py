"""`detector map` and `classifier valid`: scores by Darknet's rules, in its reports.

Its mAP differs from `evaluation/`'s: boxes are not clipped, there is no limit on an image's detections, any IoU
threshold may be chosen, and a class without ground truth counts as 0.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from darknetpy.boxes import BoxSearch, box_iou
from darknetpy.darknet.output import show
from darknetpy.data.datasets.sample import Sample
from darknetpy.diagnostics import printable
from darknetpy.evaluation.detectors import precision_at
from darknetpy.inference.predict import class_name, class_scores, find_candidates, per_class_nms
from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.net import DEFAULT_NMS
from darknetpy.network.network import Network

MIN_SCORE = 0.005  # Darknet's
MAX_CANDIDATES = 100_000  # of each head and image; an untrained net would give every cell in every class
MATCH = np.dtype([("class_id", np.int32), ("score", np.float32), ("iou", np.float32)])  # A false positive's IoU is 0.


def match(found: Candidates, sample: Sample, iou_thresh: float) -> np.ndarray:
    """Each detection, best first, claims the box of its class that it overlaps most. Only the first claim counts."""
    count, search = len(found.score), BoxSearch(found.box, iou_thresh)
    best_iou, claimed, is_excused = np.zeros(count), np.full(count, -1), np.zeros(count, bool)
    for row, (label, is_difficult) in enumerate(zip(sample.boxes, sample.difficult, strict=True)):
        near = search.near(label[1:])
        own = near[found.class_id[near] == label[0]]
        iou = box_iou(found.box[own], label[1:])
        if is_difficult:
            is_excused[own] |= iou > iou_thresh
        else:
            is_better = iou > np.maximum(best_iou[own], iou_thresh)
            best_iou[own[is_better]], claimed[own[is_better]] = iou[is_better], row
    matches, first_claims = np.zeros(count, MATCH), np.unique(claimed, return_index=True)[1]
    matches["class_id"], matches["score"] = found.class_id, found.score
    matches["iou"][first_claims] = best_iou[first_claims]
    return matches[(claimed >= 0) | ~is_excused]


class DetectorReport:
    """`points` is the number of recalls at which precision is averaged, or 0 for the area under the curve."""

    def __init__(self, net: Network, samples: Sequence[Sample], iou_thresh: float, points: int = 0) -> None:
        self.net, self.iou_thresh, self.points = net, iou_thresh, points
        self.boxes, parts = np.zeros(net.model.classes, np.int64), []
        results = find_candidates(net, [sample.source for sample in samples], MIN_SCORE, MAX_CANDIDATES)
        for sample, (found, _) in zip(samples, results, strict=True):
            np.add.at(self.boxes, sample.boxes[~sample.difficult, 0].astype(np.intp), 1)
            parts.append(match(per_class_nms(net.model, found, DEFAULT_NMS, None), sample, iou_thresh))
        matches = np.concatenate(parts)
        self.matches = matches[np.lexsort((-matches["score"], matches["class_id"]))]
        self.by_class = np.split(self.matches, np.searchsorted(self.matches["class_id"], range(1, len(self.boxes))))
        self.average_precisions = list(map(self._average_precision, self.by_class, self.boxes.tolist()))
        self.mean = fmean(self.average_precisions)

    def _average_precision(self, matches: np.ndarray, boxes: int) -> float:
        if not boxes:
            return 0.0
        recalls = np.arange(self.points) / (self.points - 1) if self.points else np.arange(1, boxes + 1) / boxes
        return float(precision_at(recalls, matches["iou"] > 0, boxes).mean())

    def show(self, thresh: float) -> None:
        """Print the report. The counts are of detections that score above `thresh`."""

        def counts(matches: np.ndarray) -> tuple[int, int, float]:
            ious = matches["iou"][matches["score"] > thresh]
            return int((ious > 0).sum()), int((ious == 0).sum()), float(ious.sum()) / max(len(ious), 1)

        boxes = int(self.boxes.sum())
        show(f"\n detections_count = {len(self.matches)}, unique_truth_count = {boxes}  ")
        for class_id, (matches, ap) in enumerate(zip(self.by_class, self.average_precisions, strict=True)):
            name, (tp, fp, _) = printable(class_name(self.net, class_id)), counts(matches)
            show(f"class_id = {class_id}, name = {name}, ap = {ap:.2%}   \t (TP = {tp}, FP = {fp}) ")
        tp, fp, iou = counts(self.matches)
        precision, recall, f1 = tp / max(tp + fp, 1), tp / max(boxes, 1), 2 * tp / max(tp + fp + boxes, 1)
        start = f" for conf_thresh = {thresh:.2f}"
        show(f"\n{start}, precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ")
        show(f"{start}, TP = {tp}, FP = {fp}, FN = {boxes - tp}, average IoU = {100 * iou:.2f} % ")
        method = f"{self.points} Recall-points" if self.points else "Area-Under-Curve for each unique Recall"
        show(f"\n IoU threshold = {100 * self.iou_thresh:2.0f} %, used {method} ")
        show(f" mean average precision (mAP@{self.iou_thresh:.2f}) = {self.mean:f}, or {100 * self.mean:.2f} % ")


def running_accuracies(net: Network, samples: Sequence[Sample], top: int) -> np.ndarray:
    """Return the top-1 and the top-`top` accuracy after each image, in a row for each."""
    labels, hits = iter(sample.label for sample in samples), []
    for scores in class_scores(net, [sample.source for sample in samples], leaves_only=True):
        is_label = np.argsort(-scores, axis=1, kind="stable")[:, :top] == np.fromiter(labels, int, len(scores))[:, None]
        hits.append(np.column_stack([is_label[:, 0], is_label.any(axis=1)]))
    return np.concatenate(hits).cumsum(axis=0) / np.arange(1, len(samples) + 1)[:, None]


def accuracy_line(index: int, top: int, accuracies: np.ndarray) -> str:
    return f"{index}: top 1: {accuracies[0]:f}, top {top}: {accuracies[1]:f}"
