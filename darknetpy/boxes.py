"""Intersection over union (IoU) and its variants.

A box is (centre x, centre y, width, height) on the last axis, and the arguments broadcast against each other.
"""

from enum import StrEnum, auto

import numpy as np

DIOU_POWER = 0.6  # Darknet's DIoU raises the distance term to this power; its CIoU does not


class IouKind(StrEnum):
    IOU = auto()
    GIOU = auto()
    DIOU = auto()
    CIOU = auto()


class _Pair:
    """The terms that all the IoU variants are built from. A last axis of length 2 holds x, then y."""

    def __init__(self, a: np.ndarray, b: np.ndarray) -> None:
        self.a, self.b = a, b
        self.a_low, self.a_high = _edges(a)
        self.b_low, self.b_high = _edges(b)
        self.overlap = np.minimum(self.a_high, self.b_high) - np.maximum(self.a_low, self.b_low)  # negative when apart
        self.areas = area(a[..., 2:]) + area(b[..., 2:])

    def intersection(self) -> np.ndarray:
        return area(np.maximum(self.overlap, 0))

    def enclosing(self) -> np.ndarray:
        return np.maximum(self.a_high, self.b_high) - np.minimum(self.a_low, self.b_low)

    def offset(self) -> np.ndarray:
        return self.b[..., :2] - self.a[..., :2]

    def aspect_gap(self) -> np.ndarray:
        return np.arctan2(self.b[..., 2], self.b[..., 3]) - np.arctan2(self.a[..., 2], self.a[..., 3])


def box_iou(a: np.ndarray, b: np.ndarray, kind: IouKind = IouKind.IOU) -> np.ndarray:
    pair = _Pair(a, b)
    intersection = pair.intersection()
    union = pair.areas - intersection
    iou = _ratio(intersection, union)
    if kind is IouKind.IOU:
        return iou
    if kind is IouKind.GIOU:
        enclosing = area(pair.enclosing())
        return iou - _ratio(enclosing - union, enclosing)
    distance = _ratio(_squared_length(pair.offset()), _squared_length(pair.enclosing()))
    if kind is IouKind.DIOU:
        return iou - distance**DIOU_POWER
    mismatch, weight = _aspect_terms(pair.aspect_gap(), iou)
    return iou - distance - weight * mismatch


def max_centre_distance(min_iou: float) -> float:
    """Return how far another box's centre can be from a box's own, in its sides, if their IoU is `min_iou` or more.

    The other box is at most 1 / min_iou times as wide, and the two overlap by at least `min_iou` of the greater width;
    likewise for heights. The bound is widened slightly to allow for rounding.
    """
    return 1.001 * (1 - min_iou) * max(1, 0.5 / min_iou) + 1e-6 if min_iou > 0 else np.inf


class BoxSearch:
    """Finds the boxes that may overlap a given one, because a dense image has too many pairs to compare them all."""

    def __init__(self, boxes: np.ndarray, min_iou: float) -> None:
        self._by_x, self._reach = np.argsort(boxes[:, 0]), max_centre_distance(min_iou)
        self._xs, self._ys = (boxes[self._by_x, axis].astype(np.float64) for axis in (0, 1))

    def near(self, box: np.ndarray) -> np.ndarray:
        x, y, width, height = box.tolist()
        column = slice(*self._xs.searchsorted([x - self._reach * width, x + self._reach * width]))
        return self._by_x[column][abs(self._ys[column] - y) <= self._reach * height]


def size_iou(a: np.ndarray, b: np.ndarray, kind: IouKind = IouKind.IOU) -> np.ndarray:
    """Return the IoU of (width, height) pairs, as if their boxes had the same centre."""
    a, b = (np.concatenate([np.zeros_like(sizes), sizes], axis=-1) for sizes in (a, b))
    return box_iou(a, b, kind)


def darknet_iou_gradient(box: np.ndarray, truth: np.ndarray, kind: IouKind) -> np.ndarray:
    """Return the direction in which Darknet moves each box toward its ground-truth box, one per row.

    This is not the true derivative of `box_iou`, but published learning rates are tuned to it. The size terms are twice
    too large, DIoU's size terms have the wrong sign, and in plain IoU two negative extents count as an intersection.
    """
    pair = _Pair(box, truth)
    intersection = area(pair.overlap)[:, None]
    union = pair.areas[:, None] - intersection

    # These derivatives are with respect to moving each edge outward. Axis 0 is (low edge, high edge).
    inside = np.stack([pair.a_low > pair.b_low, pair.a_high < pair.b_high])
    outside = np.stack([pair.a_low < pair.b_low, pair.a_high > pair.b_high]).astype(box.dtype)
    d_intersection = inside * pair.overlap[:, ::-1]
    d_union = box[:, :1:-1] - d_intersection
    is_valid = union > 0
    if kind is not IouKind.IOU:
        is_valid &= (pair.overlap > 0).all(axis=1, keepdims=True)
    d_edges = np.where(is_valid, _ratio(union * d_intersection - intersection * d_union, union**2), 0)
    enclosing = pair.enclosing()
    if kind is IouKind.GIOU:
        enclosing_area = area(enclosing)[:, None]
        d_edges += _ratio(enclosing_area * d_union - union * outside * enclosing[:, ::-1], enclosing_area**2)

    centre, size = d_edges[1] - d_edges[0], d_edges[1] + d_edges[0]
    if kind in (IouKind.DIOU, IouKind.CIOU):
        diagonal = _squared_length(enclosing)[:, None]
        d_diagonal = enclosing * _squared_length(pair.offset())[:, None] / diagonal**2
        centre += 2 * pair.offset() / diagonal - 2 * d_diagonal * (outside[1] - outside[0])
        size += d_diagonal * (outside[1] + outside[0])
    if kind is IouKind.CIOU:
        gap = pair.aspect_gap()
        _, weight = _aspect_terms(gap, _ratio(intersection, union)[:, 0])
        d_aspect = 8 / np.pi**2 * weight * gap
        size += np.stack([d_aspect * box[:, 3], -d_aspect * box[:, 2]], axis=1)
    return np.concatenate([centre, size], axis=1)


def _edges(box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = box[..., 2:] / 2
    return box[..., :2] - half, box[..., :2] + half


def area(sides: np.ndarray) -> np.ndarray:
    return sides[..., 0] * sides[..., 1]


def _squared_length(sides: np.ndarray) -> np.ndarray:
    return sides[..., 0] ** 2 + sides[..., 1] ** 2


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _aspect_terms(gap: np.ndarray, iou: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return CIoU's aspect-ratio penalty v and its weight alpha."""
    mismatch = 4 / np.pi**2 * gap**2
    return mismatch, mismatch / (1 - iou + mismatch + 1e-6)
